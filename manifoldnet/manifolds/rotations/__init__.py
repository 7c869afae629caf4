"""Rotations and poses: their manifolds, and the closed forms for R³."""
