"""A netlist of family-neutral primitives.

Each chip family lowers both the synthesised design and the bitstream to this form, so one
comparison and one simulator serve all of them. Every clock is active on its rising edge, every
control input is active high, and the first net of a bus is its least significant bit.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from itertools import count

import numpy as np

from patchwire.errors import VerificationError

type Net = Hashable

ZERO: Net = "0"
ONE: Net = "1"
MAX_LUT_INPUTS = 6
BUFFER_TABLE, INVERTER_TABLE = 0b10, 0b01


@dataclass(frozen=True, slots=True)
class Lut:
    """Bit ``n`` of ``table`` is the output for the input value ``n``."""

    name: str
    inputs: tuple[Net, ...]
    table: int


@dataclass(frozen=True, slots=True)
class Register:
    name: str
    output: Net
    clock: Net
    next_state: Net
    initial_value: int = 0


@dataclass(frozen=True, slots=True)
class LutRam:
    """16 words of one bit, with a synchronous write and an asynchronous read."""

    name: str
    output: Net
    clock: Net
    write_enable: Net
    write_address: tuple[Net, ...]
    write_data: Net
    read_address: tuple[Net, ...]
    initial_table: int = 0


@dataclass(frozen=True, slots=True)
class MemoryPort:
    """Data bit ``j`` is at index ``sum(address[i] * address_strides[i]) + data_offsets[j]``.

    A write port reads its ``data`` nets. A read port drives them from a register that starts at 0.
    """

    clock: Net
    enable: Net
    address: tuple[Net, ...]  # at most 16
    address_strides: tuple[int, ...]
    data: tuple[Net, ...]  # at most 36
    data_offsets: tuple[int, ...]
    reset: Net = ZERO  # read ports: clears the register at a clock edge, whatever ``enable`` is
    transparent: bool = False  # read ports: return the data written at the same edge


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    name: str
    contents: np.ndarray  # one uint8 for each bit
    write_ports: tuple[MemoryPort, ...]
    read_ports: tuple[MemoryPort, ...]
    settings: tuple[Hashable, ...] = ()  # modes that are compared but not simulated


@dataclass(frozen=True, slots=True)
class Multiplier:
    """A registered product of two's complement operands of at most 24 bits each."""

    name: str
    clock: Net
    enable: Net
    left: tuple[Net, ...]
    right: tuple[Net, ...]
    product: tuple[Net, ...]
    reset: Net = ZERO  # synchronous, whatever ``enable`` is
    settings: tuple[Hashable, ...] = ()


@dataclass(frozen=True, slots=True)
class Pll:
    name: str
    reference: Net
    outputs: tuple[Net, ...]
    ratios: tuple[Fraction, ...]  # each output's frequency over the reference's
    lock: Net
    control_inputs: tuple[Net, ...] = ()  # compared but not simulated, as are ``settings``
    settings: tuple[Hashable, ...] = ()


@dataclass(frozen=True, slots=True)
class Pad:
    """An input pad drives ``net``, and an output pad reads it."""

    site: str  # the package pin, as in the constraints
    net: Net
    is_output: bool

    @property
    def name(self) -> str:
        return f"pin {self.site}"


type Cell = Register | LutRam | Memory | Multiplier | Pll | Pad


@cache
def _get_next_state_table(reset_value: int, reset_needs_enable: bool) -> int:
    def compute_next_state(data: int, enable: int, reset: int, state: int) -> int:
        if reset and (enable or not reset_needs_enable):
            return reset_value
        return data if enable else state

    return sum(
        compute_next_state(*(row >> bit & 1 for bit in range(4))) << row for row in range(16)
    )


@dataclass
class Netlist:
    """Nets need no declaration, and may be read before their drivers are added.

    A cell's name appears in error messages: for a bitstream, use its location on the chip.
    """

    luts: dict[Net, Lut] = field(default_factory=dict)  # by output
    cells: list[Cell] = field(default_factory=list)
    _net_indices: count[int] = field(default_factory=count, repr=False)

    def create_net(self) -> Net:
        return "internal", next(self._net_indices)

    def add_lut(
        self, name: str, inputs: Sequence[Net], table: int, output: Net | None = None
    ) -> Net:
        """Add a LUT of up to ``MAX_LUT_INPUTS`` inputs, and return its output."""
        output = self.create_net() if output is None else output
        if output in self.luts:
            raise VerificationError(f"{name} and {self.luts[output].name} drive the same net")
        self.luts[output] = Lut(name, tuple(inputs), table)
        return output

    def add_buffer(self, name: str, source: Net, output: Net) -> None:
        self.add_lut(name, (source,), BUFFER_TABLE, output)

    def add_inverter(self, name: str, source: Net) -> Net:
        return self.add_lut(name, (source,), INVERTER_TABLE)

    def add_and(self, name: str, *inputs: Net) -> Net:
        return self.add_lut(name, inputs, 1 << (1 << len(inputs)) - 1)

    def add_flip_flop(
        self,
        name: str,
        output: Net,
        clock: Net,
        data: Net,
        enable: Net = ONE,
        reset: Net = ZERO,
        *,
        reset_value: int = 0,
        initial_value: int = 0,
        reset_needs_enable: bool = False,
    ) -> None:
        """Add a flip-flop with a clock enable and a synchronous set or reset."""
        table = _get_next_state_table(reset_value, reset_needs_enable)
        next_state = self.add_lut(name, (data, enable, reset, output), table)
        self.cells.append(Register(name, output, clock, next_state, initial_value))


def get_inputs(cell: Cell) -> tuple[Net, ...]:
    """Return the nets that ``cell`` reads, in an order that depends only on its shape."""
    match cell:
        case Register():
            return cell.clock, cell.next_state
        case LutRam():
            controls = cell.clock, cell.write_enable, cell.write_data
            return *controls, *cell.write_address, *cell.read_address
        case Memory():
            ports = *cell.write_ports, *cell.read_ports
            buses = [(port.clock, port.enable, port.reset, *port.address) for port in ports]
            buses += [port.data for port in cell.write_ports]
            return tuple(net for bus in buses for net in bus)
        case Multiplier():
            return cell.clock, cell.enable, cell.reset, *cell.left, *cell.right
        case Pll():
            return cell.reference, *cell.control_inputs
        case Pad():
            return (cell.net,) * cell.is_output


def get_outputs(cell: Cell) -> tuple[Net, ...]:
    match cell:
        case Register() | LutRam():
            return (cell.output,)
        case Memory():
            return tuple(net for port in cell.read_ports for net in port.data)
        case Multiplier():
            return cell.product
        case Pll():
            return cell.lock, *cell.outputs
        case Pad():
            return (cell.net,) * (not cell.is_output)
