"""The two primitives that a platform can replace with a chip's hard blocks.

Each has a generic Amaranth implementation. A platform overrides it by defining ``get_ram(ram)`` or
``get_multipliers(multipliers)``, which returns a cycle-equivalent elaboratable, or ``None`` to keep
the generic one. ``EnableInserter`` has no effect on a vendor's instance, so both have an explicit
``en``.
"""

import enum
from collections.abc import Sequence
from typing import Any

from amaranth import Const, Module, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

NO_COLLISION_LOGIC: dict[str, Any] = {"no_rw_check": 1}  # a memory's attribute, for Yosys


class RamKind(enum.Enum):
    LUT = "distributed"
    BLOCK = "block"
    SPRAM = "huge"  # single-port: uninitialised, and a write cycle reads nothing


def _get_platform_override(platform: Any, hook: str, primitive: wiring.Component) -> Any:
    return getattr(platform, hook)(primitive) if hasattr(platform, hook) else None


class Ram(wiring.Component):
    """A memory that is at most one block deep; wider words use several blocks.

    Latency: 2 cycles. Reading an address in the cycle that writes it gives an undefined word.

    Members
    -------
    en : clock enable
    write_en, write_address, write_data : ignored unless ``writable``. They belong to
        ``write_domain``; unless that is ``sync``, ``en`` has no effect on them
    """

    latency = 2

    def __init__(
        self,
        width: int,
        depth: int,
        kind: RamKind,
        init: Sequence[int] = (),
        writable: bool = True,
        write_domain: str = "sync",
    ) -> None:
        self.width, self.depth, self.kind = width, depth, kind
        self.init, self.writable, self.write_domain = init, writable, write_domain
        super().__init__({
            "en": In(1, init=1),
            "read_address": In(range(depth)),
            "read_data": Out(width),
            "write_en": In(1),
            "write_address": In(range(depth)),
            "write_data": In(width),
        })  # fmt: skip

    @property
    def write_clock_en(self) -> Value:
        return self.en if self.write_domain == "sync" else Const(1, 1)

    def connect_writes(self, m: Module, memory: Any) -> None:
        if self.writable:
            write = memory.write_port(domain=self.write_domain)
            m.d.comb += [
                write.en.eq(self.write_en & self.write_clock_en),
                write.addr.eq(self.write_address),
                write.data.eq(self.write_data),
            ]

    def elaborate(self, platform: Any) -> Any:
        if (override_design := _get_platform_override(platform, "get_ram", self)) is not None:
            return override_design
        m = Module()
        memory: Any = Memory(
            shape=self.width, depth=self.depth, init=self.init, attrs=NO_COLLISION_LOGIC
        )
        m.submodules.memory = memory
        self.connect_writes(m, memory)
        read = memory.read_port()
        word = Signal(self.width, reset_less=True)
        m.d.comb += [read.en.eq(self.en), read.addr.eq(self.read_address), self.read_data.eq(word)]
        with m.If(self.en):
            m.d.sync += word.eq(read.data)
        return m


class Multipliers(wiring.Component):
    """``count`` signed multipliers for DSP blocks, with input and output registers.

    Latency: 3 cycles. Operands are no wider than the fabric's ``multiplier_bits``.

    Members
    -------
    en : clock enable
    a, b, product : lists of ``count`` signals
    """

    latency = 3

    def __init__(self, count: int, a_bits: int, b_bits: int) -> None:
        super().__init__({
            "en": In(1, init=1),
            "a": In(signed(a_bits)).array(count),
            "b": In(signed(b_bits)).array(count),
            "product": Out(signed(a_bits + b_bits)).array(count),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Any:
        if (
            override_design := _get_platform_override(platform, "get_multipliers", self)
        ) is not None:
            return override_design
        m = Module()
        for a, b, product in zip(self.a, self.b, self.product, strict=True):
            a_register, b_register, product_register, output_register = (
                Signal.like(port, reset_less=True) for port in (a, b, product, product)
            )
            with m.If(self.en):
                m.d.sync += [
                    a_register.eq(a),
                    b_register.eq(b),
                    product_register.eq(a_register * b_register),
                    output_register.eq(product_register),
                ]
            m.d.comb += product.eq(output_register)
        return m
