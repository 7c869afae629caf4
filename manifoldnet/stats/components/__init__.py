"""Spread: covariances, principal components and spans."""
