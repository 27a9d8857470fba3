"""Cells as Yosys's and nextpnr's JSON files hold them."""

from typing import Any

type Cell = dict[str, Any]


def get_net(cell: Cell, port: str) -> int | None:
    """Return the net at a one-bit ``port``, or None if the port is absent or open."""
    return next(iter(cell["connections"].get(port, ())), None)
