"""Connects to a build on a real or a simulated board."""

from functools import partial
from typing import Any, cast

from patchwire.boards.build_directory import Build
from patchwire.boards.device import Device
from patchwire.boards.link.host.driver import Driver
from patchwire.boards.link.host.serial_ports import AUTOMATIC, open_port
from patchwire.boards.link.host.transport import Transport
from patchwire.build_files import DEVICE

from .virtual_board import VirtualBoard, compile_board

VIRTUAL, BITSTREAM = "virtual", "bitstream"
SIMULATED_PORTS = (VIRTUAL, BITSTREAM)


def open_build_port(build: Build, port: str) -> Transport:
    """``port`` is a serial port's name, ``"auto"`` to find it by USB IDs, or a simulation.

    ``"virtual"`` runs the Verilog, and ``"bitstream"`` the netlist in the bitstream file.
    """
    board = build.board
    if port == BITSTREAM:
        from patchwire.boards.verification.verify import (
            open_bitstream_port,  # Numba is slow to import
        )

        return open_bitstream_port(build)
    if port != VIRTUAL:
        return open_port(port, board)
    verilog = build.read_text(DEVICE)
    program = compile_board(verilog, board.simulation_models)
    return VirtualBoard(program, board.link_hz, build.clock_mhz * 1e6, board.baud)


def connect[D: Driver = Any](
    build: Build, port: str | Transport = AUTOMATIC, device_type: type[Device[Any, D]] | None = None
) -> D:
    """Return the driver of the build's device, which must be a ``device_type`` if that is given.

    Use it in a ``with`` block. Entering runs the self-test and sends any new weights.
    """
    if device_type:
        build.get_device(device_type)
    transport_source = partial(open_build_port, build, port) if isinstance(port, str) else port
    return cast(D, build.create_driver(transport_source))
