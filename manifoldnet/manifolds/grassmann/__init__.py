"""Subspaces, with or without a mass matrix."""
