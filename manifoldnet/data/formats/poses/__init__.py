"""Files of camera paths and motion capture."""
