"""The Gowin GW1N family."""
