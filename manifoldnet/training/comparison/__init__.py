"""Finished runs and sweeps side by side."""
