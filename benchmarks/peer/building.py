"""Synthesises, places and routes the peer's core with the same tools as patchwire's builds."""

from dataclasses import asdict
from pathlib import Path

from amaranth import Cat, ClockDomain, Instance, Module, Signal
from amaranth.back import rtlil
from verilog import CORE, list_sources

from patchwire.boards.catalog import find_board
from patchwire.boards.toolchain.build_flow import count_packed_resources
from patchwire.boards.toolchain.clocks import select_fastest_clock
from patchwire.boards.toolchain.netlist import synthesise_netlist
from patchwire.boards.toolchain.nextpnr import CORE_CLOCK, NETLIST_FILE, PlaceAndRouteRun
from patchwire.errors import HardwareError

BOARD = find_board("ulx3s-85f")
CHIP = BOARD.chip
LABEL_PINS = ("tx", "led0", "led1", "led2")


def generate_harness(input_bits: int) -> str:
    """Return RTLIL that shifts pixels in from one pin and drives four, so no logic is removed."""
    m = Module()
    m.domains.sync = domain = ClockDomain(reset_less=True)
    clock, rx = Signal(name=CORE_CLOCK), Signal(name="rx")
    pixels, label = Signal(input_bits), [Signal(name=pin) for pin in LABEL_PINS]
    m.d.comb += domain.clk.eq(clock)
    m.d.sync += pixels.eq(Cat(rx, pixels))
    m.submodules.core = Instance(CORE, i_clk=clock, i_model_inp=pixels, o_model_out=Cat(label))
    return rtlil.convert(m, ports=[clock, rx, *label])


def synthesise_core(directory: Path, input_bits: int) -> dict[str, float]:
    """Write the netlist to ``directory``; return its packed size and its blocks' clock limit."""
    (directory / "top.il").write_text(generate_harness(input_bits), encoding="utf-8")
    pins = BOARD.pins
    pins[CORE_CLOCK] = pins.pop("oscillator")  # no PLL: it would change no path
    (directory / CHIP.constraints_file).write_text(CHIP.format_constraints(pins), encoding="utf-8")
    files = " ".join(file.relative_to(directory).as_posix() for file in list_sources(directory))
    script = [
        f"read_verilog {files}",
        "read_rtlil top.il",
        *CHIP.get_synthesis_script("top", pads=True),
    ]
    cells = synthesise_netlist(CHIP, script, "top", directory)["cells"].values()
    resources = count_packed_resources(CHIP, directory)
    return asdict(resources) | {"limit_mhz": min(map(CHIP.get_clock_limit_mhz, cells))}


def route_core(directory: Path, placer: str) -> float:
    """Place and route the netlist in ``directory``, and return nextpnr's clock for it in MHz.

    ``placer`` is "patchwire" for the flow of patchwire's builds, or else one of nextpnr's placers.
    """
    run_settings = BOARD.name, CHIP.nextpnr, CHIP.get_nextpnr_options(), directory
    target_mhz = select_fastest_clock(BOARD, CHIP.clock_limits_mhz[""]).mhz
    run = PlaceAndRouteRun(*run_settings, placer, 1, False, BOARD.link_hz / 1e6, target_mhz)
    if placer == "patchwire":
        CHIP.place_and_route(run)
    else:
        run.run_nextpnr("Placing and routing", ["--json", NETLIST_FILE, "--placer", placer])
    if run.has_hold_violation():
        raise HardwareError(f"The {placer} placement in {directory} has a hold time violation.")
    return run.get_fmax_mhz()[0]


def select_clock_mhz(routed_mhz: float, limit_mhz: float) -> float:
    """Return the fastest PLL setting that the paths and the chip allow, as a build does."""
    return select_fastest_clock(BOARD, min(routed_mhz, limit_mhz)).mhz
