"""Lowers an iCE40 design and its bitstream to netlists that can be compared."""
