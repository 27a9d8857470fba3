"""The behaviour of the ECP5's primitives, for a design's cells and a bitstream's alike."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from patchwire.boards.verification.netlist import (
    ONE,
    ZERO,
    Memory,
    MemoryPort,
    Multiplier,
    Net,
    Netlist,
    Pll,
)
from patchwire.errors import VerificationError

type GetNet = Callable[[str], Net]  # by the primitive's port name
type Settings = Mapping[str, str | int]  # by the primitive's parameter name

MULTIPLIER_REGISTERS = tuple(f"REG_{r}_CLK" for r in ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT"))
PLL_OUTPUTS = ("CLKOP", "CLKOS", "CLKOS2", "CLKOS3")
# Settings that a design may vary, with nextpnr's defaults.
PLL_DIVIDERS = {"CLKI_DIV": 1, "CLKFB_DIV": 1} | {f"{port}_DIV": 8 for port in PLL_OUTPUTS}
PLL_PHASES = tuple(f"{port}_{kind}PHASE" for port in PLL_OUTPUTS for kind in "CF")
PLL_FILTER_SETTINGS = ("ICP_CURRENT", "LPF_RESISTOR", "MFG_ENABLE_FILTEROPAMP", "MFG_GMCREF_SEL")
# The one mode that is modelled.
PLL_MODE = {
    "FEEDBK_PATH": "CLKOP",
    "CLKOP_ENABLE": "ENABLED",
    "CLKOS_ENABLE": "ENABLED",
    "CLKOS2_ENABLE": "DISABLED",
    "CLKOS3_ENABLE": "DISABLED",
}
_PLL_CONTROLS = (
    *("CLKFB", "RST", "STDBY", "PLLWAKESYNC", "ENCLKOP"),
    *("PHASESEL0", "PHASESEL1", "PHASEDIR", "PHASESTEP", "PHASELOADREG"),
)


@cache
def _get_carry_tables(table: int, inject: bool) -> tuple[int, int]:
    sum_table = carry_table = 0
    for row in range(32):
        propagate, carry_in = table >> (row & 15) & 1, row >> 4
        generate = 0 if inject else table >> (row & 3) & 1
        sum_table |= (propagate ^ (0 if inject else carry_in)) << row
        carry_table |= (carry_in if propagate else generate) << row
    return sum_table, carry_table


def add_carry(
    netlist: Netlist,
    name: str,
    inputs: Sequence[Net],
    table: int,
    inject: bool,
    outputs: tuple[Net, Net],
) -> None:
    """Add half a CCU2C, from A, B, C, D and the carry in, to the sum and the carry out."""
    for output, output_table in zip(outputs, _get_carry_tables(table, inject), strict=True):
        netlist.add_lut(name, inputs, output_table, output)


def _get_ram_layout(width: int) -> tuple[int, tuple[int, ...]]:
    """Return the lowest address pin in use, and the stride of each pin from there up."""
    first_pin = {1: 0, 2: 1, 4: 2, 9: 3, 18: 4, 36: 5}[width]
    return first_pin, tuple(1 << pin if pin < 3 else 9 << pin - 3 for pin in range(first_pin, 14))


def add_block_ram(
    netlist: Netlist,
    name: str,
    settings: Settings,
    contents: np.ndarray,
    get_input: GetNet,
    get_output: GetNet,
) -> None:
    """Add a DP16KD. At a ``DATA_WIDTH_A`` of 36, A only writes and B only reads."""
    is_split = settings["DATA_WIDTH_A"] == 36
    write_ports, read_ports = [], []
    for port in "AB":
        width = int(settings[f"DATA_WIDTH_{port}"])
        first_pin, strides = _get_ram_layout(width)
        address = tuple(get_input(f"AD{port}{pin}") for pin in range(first_pin, 14))
        selects = [get_input(f"CS{port}{bit}") for bit in range(3)]
        selected_row = 8 | int(settings[f"CSDECODE_{port}"])
        enable = netlist.add_lut(name, (*selects, get_input(f"CE{port}")), 1 << selected_row)
        clock = get_input(f"CLK{port}")
        # A word of 36 bits takes the data pins of both ports.
        pins = [("AB"[bit // 18] if width == 36 else port, bit % 18) for bit in range(width)]
        write_mode = "NORMAL" if is_split else settings[f"WRITEMODE_{port}"]
        write_enable = (ONE if port == "A" else ZERO) if is_split else get_input(f"WE{port}")
        if not (is_split and port == "B"):
            for lane, start in enumerate(range(0, width, 9)):
                byte_enable = get_input(f"AD{port}{lane}") if width > 9 else ONE
                lane_enable = netlist.add_and(name, enable, write_enable, byte_enable)
                data = tuple(get_input("DI{}{}".format(*pin)) for pin in pins[start : start + 9])
                offsets = tuple(range(start, start + len(data)))
                write_ports.append(MemoryPort(clock, lane_enable, address, strides, data, offsets))
        if is_split and port == "A":
            continue
        if write_mode == "NORMAL":
            enable = netlist.add_and(name, enable, netlist.add_inverter(name, write_enable))
        for start in range(0, width, 18):
            side = pins[start][0]
            reset = get_input(f"RST{side}")
            if reset != ZERO and settings["RESETMODE"] != "SYNC":
                raise VerificationError(f"{name} has an asynchronous reset")
            outputs = data = tuple(get_output("DO{}{}".format(*pin)) for pin in pins[start:][:18])
            if settings[f"REGMODE_{side}"] == "OUTREG":
                data, output_enable = tuple((net, "latch") for net in data), get_input(f"OCE{side}")
                for output, latched in zip(outputs, data, strict=True):
                    netlist.add_flip_flop(name, output, clock, latched, output_enable, reset)
            offsets = tuple(range(start, start + len(data)))
            is_transparent = write_mode == "WRITETHROUGH"
            read_ports.append(
                MemoryPort(clock, enable, address, strides, data, offsets, reset, is_transparent)
            )
    mode_names = "RESETMODE", "ASYNC_RESET_RELEASE", "GSR", "REGMODE_A", "REGMODE_B"
    modes = tuple(settings[key] for key in mode_names)
    netlist.cells.append(Memory(name, contents, tuple(write_ports), tuple(read_ports), modes))


def add_multiplier(netlist: Netlist, name: str, get_input: GetNet, get_output: GetNet) -> None:
    """Add a MULT18X18D with all of ``MULTIPLIER_REGISTERS`` on CLK0, CE0 and RST0."""
    clock, enable, reset = map(get_input, ("CLK0", "CE0", "RST0"))
    operands = []
    for port in "AB":
        if (get_input(f"SIGNED{port}"), get_input(f"SOURCE{port}")) != (ONE, ZERO):
            raise VerificationError(f"{name} does not take a signed operand from port {port}")
        operands.append(tuple(netlist.create_net() for _ in range(18)))
        for bit, net in enumerate(operands[-1]):
            netlist.add_flip_flop(name, net, clock, get_input(f"{port}{bit}"), enable, reset)
    product = tuple(netlist.create_net() for _ in range(36))
    netlist.cells.append(Multiplier(name, clock, enable, operands[0], operands[1], product, reset))
    for bit, net in enumerate(product):
        netlist.add_flip_flop(name, get_output(f"P{bit}"), clock, net, enable, reset)


def add_pll(
    netlist: Netlist, name: str, settings: Mapping[str, int], get_input: GetNet, get_output: GetNet
) -> None:
    """Add an EHXPLLL in ``PLL_MODE``."""
    vco_ratio = Fraction(settings["CLKFB_DIV"] * settings["CLKOP_DIV"], settings["CLKI_DIV"])
    netlist.cells.append(
        Pll(
            name,
            get_input("CLKI"),
            tuple(map(get_output, PLL_OUTPUTS[:2])),
            tuple(vco_ratio / settings[f"{port}_DIV"] for port in PLL_OUTPUTS[:2]),
            get_output("LOCK"),
            tuple(map(get_input, _PLL_CONTROLS)),
            tuple(sorted(settings.items())),
        )
    )
