"""Hyperbolic space."""
