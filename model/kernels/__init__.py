"""Numba implementations of stages, with exactly their results."""
