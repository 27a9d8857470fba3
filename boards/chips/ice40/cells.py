"""Lowers iCE40 primitives to the neutral netlist, for both the design and the bitstream.

Their behaviour is that of Yosys's ``ice40/cells_sim.v``. Only the modes that ``Ice40`` instantiates
are modelled, and any other raises ``VerificationError``.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from patchwire.boards.toolchain.truth_tables import CONSTANT_COUNT, reduce_table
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

SPRAM_SHAPE = (16384, 16)

_HALVES = ("TOP", "BOT")
# Two signed 8×8 products, each with registered operands, a product register and an output register.
MAC_FLAGS = [
    *("MODE_8x8", "A_SIGNED", "B_SIGNED", "A_REG", "B_REG"),
    *(half + name for half in _HALVES for name in ("_8x8_MULT_REG", "ADDSUB_UPPERINPUT")),
]
MAC_SELECTS = [half + name for half in _HALVES for name in ("OUTPUT_SELECT", "ADDSUB_LOWERINPUT")]
MAC_UNUSED_INPUTS = [
    *("AHOLD", "BHOLD", "CHOLD", "DHOLD", "CI"),
    *(name + half for half in _HALVES for name in ("IRST", "ORST", "OLOAD", "ADDSUB", "OHOLD")),
]

SIMPLE_FEEDBACK = 1  # the bitstream's value of FEEDBACK_PATH
_PLL_DIVIDERS = ("DIVR", "DIVF", "DIVQ", "FILTER_RANGE")
_MAJORITY_TABLE = 0b1110_1000


class PllType(enum.IntEnum):
    """The bitstream's value of PLLTYPE for each supported primitive."""

    SB_PLL40_CORE = 3
    SB_PLL40_2_PAD = 4


@dataclass(frozen=True)
class HardBlock:
    """A RAM, DSP or PLL. A parameter that is absent is 0, and every port is a bus."""

    name: str
    parameters: Mapping[str, int]
    ports: Mapping[str, Sequence[Net]]

    def get_net(self, port: str) -> Net:
        (net,) = self.ports[port]
        return net

    def check_parameters(self, expected: Mapping[str, int], variable: Sequence[str] = ()) -> None:
        """Every parameter not in ``variable`` must have its ``expected`` value, or else be 0."""
        for name in sorted({*self.parameters, *expected} - {*variable}):
            if (value := self.parameters.get(name, 0)) != expected.get(name, 0):
                raise VerificationError(f"{self.name} has the unsupported mode {name}={value}")

    def check_tied(self, netlist: Netlist, level: Net, *ports: str) -> None:
        for port in ports:
            if any(_evaluate_constant(netlist, net) != level for net in self.ports[port]):
                raise VerificationError(f"{self.name} does not have its {port} tied to {level}")


def _evaluate_constant(netlist: Netlist, net: Net, readers: tuple[Net, ...] = ()) -> Net | None:
    """Return ``ZERO`` or ``ONE`` if only constants drive ``net``, through any LUTs."""
    if net in (ZERO, ONE):
        return net
    if net in readers or (lut := netlist.luts.get(net)) is None:
        return None
    # nextpnr may put a constant's LUT in a carry's cell, where it ignores the carry's inputs.
    variables = tuple(range(CONSTANT_COUNT, CONSTANT_COUNT + len(lut.inputs)))
    support, table = reduce_table(lut.table, variables)
    levels = []
    for variable in support:
        source = lut.inputs[variable - CONSTANT_COUNT]
        if (level := _evaluate_constant(netlist, source, (*readers, net))) is None:
            return None
        levels.append(int(level == ONE))
    return ONE if reduce_table(table, tuple(levels))[1] else ZERO


def add_carry(netlist: Netlist, name: str, inputs: Sequence[Net], output: Net) -> None:
    """``inputs`` are the two operands and the carry."""
    netlist.add_lut(name, inputs, _MAJORITY_TABLE, output)


def add_flip_flop(
    netlist: Netlist,
    name: str,
    output: Net,
    data: Net,
    controls: tuple[Net, Net, Net],
    reset_value: int,
) -> None:
    """``controls`` are the clock, the enable and the synchronous set or reset."""
    clock, enable, reset = controls
    netlist.add_flip_flop(
        name, output, clock, data, enable, reset, reset_value=reset_value, reset_needs_enable=True
    )


def get_ram_data_pins(mode: int) -> range:
    """Return the data pins that a block RAM uses when its words have ``16 >> mode`` bits."""
    step = 1 << mode
    return range(max(step // 2 - 1, 0), 16, step)


def add_block_ram(netlist: Netlist, block: HardBlock, contents: np.ndarray) -> None:
    """``contents`` is 256 rows of 16 bits. Address bits from 8 up select a bit within a row."""
    block.check_parameters({}, variable=("READ_MODE", "WRITE_MODE"))
    block.check_tied(netlist, ZERO, "MASK")

    def create_port(prefix: str, mode: int) -> MemoryPort:
        enables = block.get_net(f"{prefix}CLKE"), block.get_net(f"{prefix}E")
        return MemoryPort(
            block.get_net(f"{prefix}CLK"),
            netlist.add_and(block.name, *enables),
            tuple(block.ports[f"{prefix}ADDR"][: 8 + mode]),
            (*(16 << bit for bit in range(8)), *(1 << bit for bit in range(mode))),
            tuple(block.ports[f"{prefix}DATA"][pin] for pin in get_ram_data_pins(mode)),
            tuple(range(0, 16, 1 << mode)),
        )

    write_port = create_port("W", block.parameters.get("WRITE_MODE", 0))
    read_port = create_port("R", block.parameters.get("READ_MODE", 0))
    netlist.cells.append(Memory(block.name, contents, (write_port,), (read_port,)))


def add_spram(netlist: Netlist, block: HardBlock) -> None:
    """The contents at power-up and the output after a write are undefined on the chip.

    Here they are pseudorandom and 0, so that a design that relies on either fails in simulation.
    """
    block.check_parameters({})
    block.check_tied(netlist, ZERO, "STANDBY", "SLEEP")
    block.check_tied(netlist, ONE, "MASKWREN", "POWEROFF")
    depth, width = SPRAM_SHAPE
    select, address = block.get_net("CHIPSELECT"), tuple(block.ports["ADDRESS"])
    is_write = netlist.add_and(block.name, select, block.get_net("WREN"))

    def create_port(enable: Net, data_port: str, reset: Net) -> MemoryPort:
        strides = tuple(width << bit for bit in range(len(address)))
        data, offsets = tuple(block.ports[data_port]), tuple(range(width))
        return MemoryPort(block.get_net("CLOCK"), enable, address, strides, data, offsets, reset)

    contents = np.random.default_rng(0).integers(2, size=depth * width, dtype=np.uint8)
    write_port = create_port(is_write, "DATAIN", ZERO)
    read_port = create_port(select, "DATAOUT", is_write)
    netlist.cells.append(Memory(block.name, contents, (write_port,), (read_port,)))


def add_multipliers(netlist: Netlist, block: HardBlock) -> None:
    """Lower an ``SB_MAC16``, whose accumulators add the constant 0 on ports C and D."""
    block.check_parameters(dict.fromkeys(MAC_FLAGS + MAC_SELECTS, 1))
    block.check_tied(netlist, ZERO, "C", "D", *MAC_UNUSED_INPUTS)
    clock, enable = block.get_net("CLK"), block.get_net("CE")

    def add_registers(inputs: Sequence[Net], outputs: Sequence[Net]) -> None:
        for data, output in zip(inputs, outputs, strict=True):
            netlist.add_flip_flop(block.name, output, clock, data, enable)

    for half in range(2):
        left, right, product = (
            tuple(netlist.create_net() for _ in range(width)) for width in (8, 8, 16)
        )
        add_registers(block.ports["A"][8 * half : 8 * half + 8], left)
        add_registers(block.ports["B"][8 * half : 8 * half + 8], right)
        netlist.cells.append(Multiplier(block.name, clock, enable, left, right, product))
        add_registers(product, block.ports["O"][16 * half : 16 * half + 16])


def add_pll(netlist: Netlist, block: HardBlock) -> None:
    """The ports have nextpnr's names. ``SB_PLL40_2_PAD`` passes its reference on to port A."""
    pll_type = block.parameters["PLLTYPE"]
    expected_type = pll_type if pll_type in PllType else PllType.SB_PLL40_CORE
    expected = {"PLLTYPE": expected_type, "FEEDBACK_PATH": SIMPLE_FEEDBACK}
    block.check_parameters(expected, variable=_PLL_DIVIDERS)
    block.check_tied(netlist, ZERO, "BYPASS")
    block.check_tied(netlist, ONE, "RESETB")
    reference, output = block.get_net("REFERENCECLK"), block.get_net("PLLOUT_A")
    if pll_type == PllType.SB_PLL40_2_PAD:
        netlist.add_buffer(block.name, reference, output)
        output = block.get_net("PLLOUT_B")
    dividers = tuple(block.parameters.get(name, 0) for name in _PLL_DIVIDERS)
    divr, divf, divq, _ = dividers
    ratio = Fraction(divf + 1, (divr + 1) << divq)
    lock = block.get_net("LOCK")
    netlist.cells.append(Pll(block.name, reference, (output,), (ratio,), lock, settings=dividers))
