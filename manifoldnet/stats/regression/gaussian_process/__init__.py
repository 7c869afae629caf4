"""Gaussian-process regression on any manifold. Only `estimator` imports scikit-learn."""
