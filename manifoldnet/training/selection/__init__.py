"""Fit candidates, choose among them, and score the choice."""
