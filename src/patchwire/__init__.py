"""From labelled images to a bit-exact classifier on a small FPGA board."""

__version__ = "0.1.0"
