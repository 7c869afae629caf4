"""Manifolds given by equations. An item on which a routine fails comes back as NaN."""
