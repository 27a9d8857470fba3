"""Generic circuits from which the units are built."""
