"""Files of landmarks and outlines."""
