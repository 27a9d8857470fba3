"""The Lattice iCE40 family."""
