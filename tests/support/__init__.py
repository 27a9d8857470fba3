"""Helpers that tests and benchmarks share. They are not part of the installed package."""
