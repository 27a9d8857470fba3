"""The chip's top level: pins, clocks and resets around the device."""

from typing import Any

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Instance, Module, Signal
from amaranth.lib.cdc import FFSynchronizer

from patchwire.boards.chips.base import PllSetting
from patchwire.boards.link.gateware.uart import Uart
from patchwire.hw.verilog import to_verilog

from .board import Board

TOP = "patchwire_top"

# The PLL must stay locked this long. It also covers the time that an iCE40's block RAM needs.
_SETTLING_SECONDS = 20e-6
_SYNCHRONISER_STAGES = 3


def generate_top_verilog(board: Board, clock: PllSetting) -> str:
    """Return module ``patchwire_top``, which instantiates ``patchwire_device`` and the PLL."""
    m = Module()
    pads = {name: Signal(name=name) for name in board.pins}
    m.domains.link = link = ClockDomain()
    m.domains.core = core = ClockDomain(reset_less=True)
    oscillator_clock = link.clk
    if board.divider > 1:
        m.domains.raw = oscillator_domain = ClockDomain("raw", reset_less=True)
        oscillator_clock, phase = oscillator_domain.clk, Signal(range(board.divider))
        m.d.raw += phase.eq(phase + 1)
        m.d.comb += link.clk.eq(phase[-1])
    pad = pads["oscillator"]
    locked = board.chip.add_pll(m, pad, board.clock, board.oscillator_mhz, clock, oscillator_clock)

    # Both resets are asserted from power-up, and again whenever the PLL loses its lock.
    timer_bits = round(_SETTLING_SECONDS * board.link_hz).bit_length()
    synchronised_lock, core_reset = Signal(), Signal()
    lock_timer = Signal(timer_bits + 1, reset_less=True)
    m.submodules.lock = FFSynchronizer(locked, synchronised_lock, o_domain="link")
    with m.If(~synchronised_lock):
        m.d.link += lock_timer.eq(0)
    with m.Elif(~lock_timer[-1]):
        m.d.link += lock_timer.eq(lock_timer + 1)
    m.d.comb += link.rst.eq(~lock_timer[-1])
    m.submodules.reset = FFSynchronizer(
        link.rst, core_reset, o_domain="core", init=1, stages=_SYNCHRONISER_STAGES
    )

    uart = Uart(board.link_hz, board.baud)
    m.submodules.uart = DomainRenamer("link")(uart)
    alive, busy, error = (Signal(name=name) for name in ("alive", "busy", "error"))
    m.submodules.device = Instance(
        "patchwire_device",
        i_clk=core.clk,
        i_rst=core_reset,
        i_link_clk=ClockSignal("link"),
        i_link_rst=link.rst,
        i_i__payload=uart.o.payload,
        i_i__valid=uart.o.valid,
        o_i__ready=uart.o.ready,
        o_o__payload=uart.i.payload,
        o_o__valid=uart.i.valid,
        i_o__ready=uart.i.ready,
        o_alive=alive,
        o_busy=busy,
        o_error=error,
    )

    # With two LEDs, as on the iCEBreaker, red shows error and green shows alive XOR busy.
    indicators = (error, alive ^ busy) if len(board.leds) == 2 else (alive, busy, error)
    levels: dict[str, Any] = {f"high{index}": 1 for index in range(len(board.held_high))}
    levels |= {f"led{index}": level for index, level in enumerate(indicators[: len(board.leds)])}
    for name, level in (levels | {"tx": uart.tx}).items():
        m.d.comb += pads[name].eq(level ^ board.pins[name].inverted)
    m.d.comb += uart.rx.eq(pads["rx"] ^ board.rx.inverted)
    return to_verilog(m, TOP, list(pads.values()))
