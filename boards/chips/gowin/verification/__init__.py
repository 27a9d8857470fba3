"""Lowers a Gowin design and its bitstream to netlists that can be compared."""
