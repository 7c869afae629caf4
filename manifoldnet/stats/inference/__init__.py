"""Tests, confidence regions and filters."""
