"""Regression from numbers to points."""
