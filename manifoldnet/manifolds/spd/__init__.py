"""Positive definite matrices."""
