"""Lowers an ECP5 design and its bitstream to netlists that can be compared."""
