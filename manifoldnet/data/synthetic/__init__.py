"""Data that is rendered."""
