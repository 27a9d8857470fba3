"""Sparse-code filtering with local maximum and minimum pooling."""
