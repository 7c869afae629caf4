"""Orthonormal frames, and the search for their logarithm."""
