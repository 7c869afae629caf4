"""Distances between all pairs of two sets of points."""
