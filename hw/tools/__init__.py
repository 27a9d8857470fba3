"""Runs Yosys, nextpnr and the bitstream packers as subprocesses."""
