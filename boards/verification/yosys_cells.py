"""Reads the cells and ports of a module in Yosys's JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from patchwire.errors import VerificationError

from .netlist import ZERO, Net, Netlist, Pad


@dataclass(frozen=True)
class YosysCell:
    """Yosys's constants ``"0"`` and ``"1"`` are ``ZERO`` and ``ONE``, and its bits are nets."""

    name: str
    type: str
    connections: Mapping[str, list[Net]]
    parameters: Mapping[str, str]  # and attributes

    def get_net(self, port: str, default: Net = ZERO) -> Net:
        """Return the net at a one-bit ``port``, or ``default`` if it is open or undefined."""
        return self.get_bus(port, 1, default)[0]

    def get_bus(self, port: str, width: int, default: Net = ZERO) -> tuple[Net, ...]:
        nets = [default if net in ("x", "z") else net for net in self.connections.get(port, ())]
        return *nets, *[default] * (width - len(nets))

    def get_outputs(self, port: str, width: int = 1) -> tuple[Net, ...]:
        """Return the nets that ``port`` drives, with a net of its own for each open bit."""
        nets = enumerate(self.get_bus(port, width))
        return tuple(net if isinstance(net, int) else (self.name, port, bit) for bit, net in nets)

    def get_integer(self, parameter: str, default: int = 0) -> int:
        """Return a parameter that is a bit vector. Undefined bits are 0."""
        bits = self.parameters.get(parameter)
        return default if bits is None else int(bits.replace("x", "0"), 2)

    def get_text(self, parameter: str, default: str = "") -> str:
        """Yosys appends a space to a string that looks like a bit vector."""
        return self.parameters.get(parameter, default).rstrip()


def iterate_cells(module: Mapping[str, Any]) -> Iterator[YosysCell]:
    """Yield the module's cells, each named by the signal that it drives if that has a name."""
    signal_names = {
        bit: f"{name}[{index}]" if len(signal["bits"]) > 1 else name
        for name, signal in module["netnames"].items()
        if _is_source_name(name)
        for index, bit in enumerate(signal["bits"])
    }
    for name, cell in module["cells"].items():
        if cell["type"] != "$scopeinfo":
            connections = cell["connections"]
            name = signal_names.get(connections["Q"][0], name) if "Q" in connections else name
            parameters = cell["attributes"] | cell["parameters"]
            yield YosysCell(name, cell["type"], connections, parameters)


def trim_module(module: Mapping[str, Any]) -> dict[str, Any]:
    """Return only what verification reads of ``module``, which is far less."""
    cells = {
        name: {key: cell[key] for key in ("type", "parameters", "connections")}
        | {"attributes": {key: value for key, value in cell["attributes"].items() if key.isupper()}}
        for name, cell in module["cells"].items()
    }
    signals = module["netnames"].items()
    netnames = {name: {"bits": signal["bits"]} for name, signal in signals if _is_source_name(name)}
    return {"ports": module["ports"], "cells": cells, "netnames": netnames}


def _is_source_name(name: str) -> bool:
    return "$" not in name and "_LUT4_" not in name


def add_pads(netlist: Netlist, module: Mapping[str, Any], sites: Mapping[str, str]) -> None:
    """Add a pad for each port of ``module``. ``sites`` gives each port's package pin."""
    for name, port in module["ports"].items():
        if name not in sites:
            raise VerificationError(f"the pin constraints give port {name} no site")
        netlist.cells.append(Pad(sites[name], port["bits"][0], port["direction"] == "output"))
