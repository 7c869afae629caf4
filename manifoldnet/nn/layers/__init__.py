"""Layers for the start and the middle of a network."""
