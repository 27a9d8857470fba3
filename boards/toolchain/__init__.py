"""Synthesis, place and route, their cache, and clock selection."""
