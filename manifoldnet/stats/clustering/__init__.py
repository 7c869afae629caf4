"""Clusters and classifiers."""
