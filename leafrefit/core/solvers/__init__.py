"""Computes the exact minimiser of a loss over the rows of each leaf."""

from .leaf_solver import LeafSolver

__all__ = ["LeafSolver"]
