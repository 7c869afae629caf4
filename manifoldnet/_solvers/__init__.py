"""Batched solvers, in which each item keeps its own course. They lie below the manifolds."""
