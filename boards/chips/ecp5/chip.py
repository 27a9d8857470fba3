"""Lattice ECP5."""

import itertools
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
from amaranth import Cat, ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.vendor import LatticeECP5Platform

from patchwire.boards.chips.base import Chip, Pin, PllSetting, get_yosys_data_file
from patchwire.boards.chips.ecp5.verification.database import load_device
from patchwire.boards.chips.ecp5.verification.design import convert_design
from patchwire.boards.chips.ram_contents import RamContents
from patchwire.boards.chips.rams import (
    build_lut_ram,
    build_sliced_ram,
    get_block_addresses,
    pack_bits,
    zero_extend,
)
from patchwire.boards.toolchain.nextpnr import PlaceAndRouteRun
from patchwire.boards.verification.netlist import Netlist
from patchwire.errors import InputError, ToolError
from patchwire.hw.logic.primitives import Multipliers, Ram, RamKind
from patchwire.hw.resources import Budget, Fabric, Resources
from patchwire.hw.tools.runner import Tool, run_tool

from .carries import shorten_carry_chains, uniquify_slice_names
from .place_and_route import place_and_route

FABRIC = Fabric()

# The 12F is the 25F's die, and nextpnr exposes all of it. These are the data sheet's counts.
_SIZES = {
    12: Resources(luts=12_096, ffs=12_096, brams=32, dsps=28),
    25: Resources(luts=24_288, ffs=24_288, brams=56, dsps=28),
    45: Resources(luts=43_848, ffs=43_848, brams=108, dsps=72),
    85: Resources(luts=83_640, ffs=83_640, brams=208, dsps=156),
}
_SERIES = {"LFE5U": "", "LFE5UM": "um-", "LFE5UM5G": "um5g-"}

# By speed grade, in MHz: the clock tree, block RAM, and a multiplier with all its registers.
_LIMITS_MHZ = {"6": (257.0, 211.9, 174.6), "7": (303.0, 254.1, 196.6), "8": (370.0, 271.4, 225.0)}
_READ_BEFORE_WRITE_LIMITS_MHZ = {"6": 154.5, "7": 193.6, "8": 214.0}

# nextpnr writes each INITVAL row as 32 bytes of 9 bits, which start at these bits of the row.
_RAM_ROW_LINES = re.compile(r"^(?:(?:[0-9a-f]{3} ){7}[0-9a-f]{3}\n){4}", re.M)
_BYTE_STARTS = [20 * word + 9 * half for word in range(16) for half in range(2)]


class Ecp5(Chip):
    family = "ecp5"
    platform_type = LatticeECP5Platform
    parts: ClassVar = {
        f"{series}-{size}F": (f"--{option}{size}k", available)
        for series, option in _SERIES.items()
        for size, available in _SIZES.items()
        if size > 12 or not option
    }
    nextpnr = Tool.NEXTPNR_ECP5
    packer = Tool.ECPPACK
    constraints_file = "top.lpf"
    bitstream_file = "top.bit"
    pull_up_attributes: ClassVar = {"PULLMODE": "UP"}
    max_lut_utilisation = 0.85
    seconds_per_lut = (0.003, 0.007)
    block_resources: ClassVar = {"DP16KD": "brams", "MULT18X18D": "dsps"}
    has_differential_inputs = True

    @classmethod
    @override
    def from_platform(cls, platform: Any) -> Chip:
        package_type = {"MG": "CSFBGA", "TG": "TQFP"}.get(platform.package[:2], "CABGA")
        if str(platform.speed) not in _LIMITS_MHZ:
            raise InputError(f"An ECP5's speed grade is 6, 7 or 8, not {platform.speed!r}.")
        return cls(platform.device, package_type + platform.package[2:], str(platform.speed))

    @property
    @override
    def budget(self) -> Budget:
        return Budget(FABRIC, self.parts[self.part][1])

    @property
    @override
    def max_dense_luts(self) -> float:
        # A 12F's design can always use the half of the die that the data sheet omits.
        return float("inf") if self.part.endswith("-12F") else 6000

    @property
    @override
    def clock_limits_mhz(self) -> dict[str, float]:
        return dict(zip(("", "DP16KD", "MULT18X18D"), _LIMITS_MHZ[self.speed], strict=True))

    @override
    def get_clock_limit_mhz(self, cell: Mapping[str, Any]) -> float:
        # Yosys gives this slower mode to some of the RAMs that it infers.
        if "READBEFOREWRITE" in cell["parameters"].values():
            return _READ_BEFORE_WRITE_LIMITS_MHZ[self.speed]
        return super().get_clock_limit_mhz(cell)

    @property
    @override
    def simulation_models(self) -> list[Path]:
        return [Path(__file__).with_name("simulation_models.v")]

    @property
    @override
    def netlist_models(self) -> list[str | Path]:
        yosys_models = [
            get_yosys_data_file(f"lattice/{name}_sim.vh") for name in ("common", "ccu2c")
        ]
        return [*self.simulation_models, "`define NO_INCLUDES\n", *yosys_models]

    def get_ram(self, ram: Ram) -> Module:
        if ram.kind is RamKind.LUT:
            return build_lut_ram(ram)
        return build_sliced_ram(
            ram, FABRIC.ram_shapes, partial(_instantiate_block_ram, ram), output_register=True
        )

    def get_multipliers(self, multipliers: Multipliers) -> Module:
        m = Module()
        registers = ("INPUTA", "INPUTB", "PIPELINE", "OUTPUT")
        for a, b, product in zip(multipliers.a, multipliers.b, multipliers.product, strict=True):
            full_product = Signal(36)
            m.submodules += Instance(
                "MULT18X18D",
                *(("p", f"REG_{register}_CLK", "CLK0") for register in registers),
                *_connect_bus("i", "A", Cat(a, a[-1].replicate(18 - len(a)))),
                *_connect_bus("i", "B", Cat(b, b[-1].replicate(18 - len(b)))),
                *_connect_bus("i", "C", Const(0, 18)),
                *_connect_bus("o", "P", full_product),
                **_tie_inputs(SIGNEDA=1, SIGNEDB=1, SOURCEA=0, SOURCEB=0, RST0=0),
                i_CLK0=ClockSignal(),
                i_CE0=multipliers.en,
            )
            m.d.comb += product.eq(full_product)
        return m

    @override
    def enumerate_pll_settings(self, input_mhz: float) -> Iterator[PllSetting]:
        # CLKOP is only the feedback, so CLKOS can have any divisor of the VCO frequency.
        loops = [
            (input_mhz / input_divisor * feedback_divisor, input_divisor, feedback_divisor)
            for input_divisor, feedback_divisor in itertools.product(range(1, 129), repeat=2)
            if 10 <= input_mhz / input_divisor <= 400
            and 400 <= input_mhz / input_divisor * feedback_divisor <= 800
        ]
        # The VCO has the most margin in the middle of its range.
        for vco_mhz, input_divisor, feedback_divisor in sorted(
            loops, key=lambda loop: abs(loop[0] - 600)
        ):
            for output_divisor in range(2, 129):
                parameters = {"CLKI_DIV": input_divisor, "CLKFB_DIV": 1}
                for port, divisor in ("CLKOP", feedback_divisor), ("CLKOS", output_divisor):
                    parameters |= {f"{port}_DIV": divisor, f"{port}_CPHASE": divisor - 1}
                yield PllSetting(vco_mhz / output_divisor, parameters)

    @override
    def add_pll(
        self,
        m: Module,
        pad: Value,
        pin: Pin,
        input_mhz: float,
        setting: PllSetting,
        oscillator: Value,
    ) -> Value:
        feedback, locked = Signal(), Signal()
        m.d.comb += oscillator.eq(pad)
        m.submodules.pll = Instance(
            "EHXPLLL",
            *(("p", name, value) for name, value in setting.parameters.items()),
            # The loop filter, as Project Trellis's ecppll sets it.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_FEEDBK_PATH="CLKOP",
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOS_ENABLE="ENABLED",
            p_CLKOS2_ENABLE="DISABLED",
            p_CLKOS3_ENABLE="DISABLED",
            **_tie_inputs(RST=0, STDBY=0, PLLWAKESYNC=0, ENCLKOP=0, PHASESEL0=0, PHASESEL1=0),
            **_tie_inputs(PHASEDIR=1, PHASESTEP=1, PHASELOADREG=1),
            i_CLKI=pad,
            i_CLKFB=feedback,
            o_CLKOP=feedback,
            o_CLKOS=ClockSignal("core"),
            o_LOCK=locked,
        )
        return locked

    @override
    def format_constraints(self, pins: Mapping[str, Pin]) -> str:
        lines = []
        for name, pin in pins.items():
            lines.append(f'LOCATE COMP "{name}" SITE "{pin.site}";\n')
            if settings := " ".join(f"{key}={value}" for key, value in pin.attrs.items()):
                lines.append(f'IOBUF PORT "{name}" {settings};\n')
        return "".join(lines)

    @override
    def read_constraints(self, text: str) -> dict[str, Pin]:
        settings = dict(re.findall(r'(?m)^IOBUF PORT "(\w+)" (.*);', text))
        return {
            name: Pin(site, attrs=dict(re.findall(r"(\w+)=(\S+)", settings.get(name, ""))))
            for name, site in re.findall(r'(?m)^LOCATE COMP "(\w+)" SITE "(\w+)";', text)
        }

    @override
    def convert_design(self, module: Mapping[str, Any], pins: Mapping[str, Pin]) -> Netlist:
        return convert_design(module, pins)

    @override
    def extract_netlist(self, bitstream: Path, pins: Mapping[str, Pin]) -> Netlist:
        # Numba is slow to import.
        from patchwire.boards.chips.ecp5.verification.bitstream import read_configuration
        from patchwire.boards.chips.ecp5.verification.extraction import extract_netlist

        configuration = read_configuration(bitstream.read_bytes(), load_device(self.part))
        return extract_netlist(configuration, self.package, pins)

    @override
    def get_synthesis_script(self, top: str, pads: bool) -> list[str]:
        # ABC lets every path of a module grow as deep as its slowest, so the link is mapped alone.
        return [
            "setattr -mod -set keep_hierarchy 1 *.core_side",
            f"synth_lattice -family ecp5 -top {top} -nodsp -nowidelut -run :check",
            "setattr -mod -unset keep_hierarchy",
            "flatten",
            "opt_clean",
        ]

    @override
    def get_nextpnr_options(self) -> list[str]:
        return [
            *(self.parts[self.part][0], "--package", self.package, "--speed", self.speed),
            *("--lpf", self.constraints_file),
        ]

    @override
    def postprocess_netlist(self, module: dict[str, Any]) -> None:
        shorten_carry_chains(module)
        uniquify_slice_names(module)

    @override
    def place_and_route(self, run: PlaceAndRouteRun) -> None:
        place_and_route(run, self.part, _LIMITS_MHZ[self.speed][0] / _LIMITS_MHZ["6"][0])

    @override
    def write_bitstream(
        self, directory: Path, name: str, pll: PllSetting, contents: RamContents
    ) -> None:
        config = (directory / f"{name}.config").read_text(encoding="utf-8")
        for word, value in pll.parameters.items():
            bits = f"{value - word.endswith('_DIV'):07b}"
            config, count = re.subn(rf"(?m)^(word: {word} )[01]{{7}}$", rf"\g<1>{bits}", config)
            if count != 1:
                raise ToolError(f"nextpnr wrote the PLL's {word} {count} times, not once.")
        config = _RAM_ROW_LINES.sub(partial(_resolve_ram_row, contents), config)
        (directory / "top.config").write_text(config, encoding="utf-8")
        run_tool(self.packer, ["--compress", "top.config", self.bitstream_file], directory)

    @override
    def count_resources(
        self, cells: Mapping[str, int], yosys_cells: Mapping[str, int]
    ) -> Resources:
        return Resources(
            *(cells[name] for name in ("TRELLIS_COMB", "TRELLIS_FF", "DP16KD", "MULT18X18D"))
        )


def _resolve_ram_row(contents: RamContents, lines: re.Match[str]) -> str:
    parts = zip(lines[0].split(), _BYTE_STARTS, strict=True)
    row = contents.resolve_placeholder(sum(int(byte, 16) << start for byte, start in parts))
    return (("{:03x} " * 7 + "{:03x}\n") * 4).format(
        *(row >> start & 0x1FF for start in _BYTE_STARTS)
    )


def _connect_bus(direction: str, name: str, value: Value) -> list[Any]:
    return [(direction, f"{name}{index}", value[index]) for index in range(len(value))]


def _tie_inputs(**levels: int) -> dict[str, Any]:
    return {f"i_{port}": Const(level, 1) for port, level in levels.items()}


def encode_initial_contents(contents: np.ndarray) -> dict[str, int]:
    """Return a block's INITVAL parameters, from its (depth, width) bits.

    The array is 1024 words of 18 bits, each in a field of 20. Widths under 9 skip every ninth bit.
    """
    if contents.shape[1] < 9:
        contents = np.pad(contents.reshape(-1, 8), ((0, 0), (0, 1)))
    rows = np.pad(contents.reshape(1024, 18), ((0, 0), (0, 2))).reshape(64, 320)
    return {f"INITVAL_{index:02X}": pack_bits(row) for index, row in enumerate(rows)}


def _instantiate_block_ram(
    ram: Ram, contents: np.ndarray, write_data: Value, read_data: Signal
) -> Instance:
    """Port A writes and port B reads. A word of 36 bits takes the data pins of both."""
    depth, width = contents.shape
    write_en = ram.write_en if ram.writable else Const(0, 1)
    write_address, read_address = get_block_addresses(
        ram, depth, write_en.replicate(width // 18 * 2)
    )
    write_data = zero_extend(write_data, 36)
    outputs = _connect_bus("o", "DOB", read_data[-18:]) + (
        _connect_bus("o", "DOA", read_data[:18]) if width == 36 else []
    )
    rows = encode_initial_contents(contents) if len(ram.init) else {}
    return Instance(
        "DP16KD",
        *(("p", name, Const(row, 320)) for name, row in rows.items()),
        *_connect_bus("i", "ADA", write_address),
        *_connect_bus("i", "ADB", read_address),
        *_connect_bus("i", "DIA", write_data[:18]),
        *_connect_bus("i", "DIB", write_data[18:]),
        *_connect_bus("i", "CSA", Const(0, 3)),
        *_connect_bus("i", "CSB", Const(0, 3)),
        *outputs,
        *(("i", port, ram.en) for port in ("CEB", "OCEA", "OCEB")),
        **_tie_inputs(WEB=0, RSTA=0, RSTB=0),
        i_WEA=Const(1, 1) if width == 36 else write_en,
        i_CEA=ram.write_clock_en if ram.writable else Const(0, 1),
        i_CLKA=ClockSignal(ram.write_domain),
        i_CLKB=ClockSignal(),
        p_DATA_WIDTH_A=width,
        p_DATA_WIDTH_B=width,
        p_REGMODE_A="OUTREG",
        p_REGMODE_B="OUTREG",
        p_GSR="AUTO",
    )
