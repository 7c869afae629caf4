"""Shapes of landmarks and of closed curves."""
