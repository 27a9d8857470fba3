"""Checks a bitstream file against its design, and simulates the netlist that it configures."""
