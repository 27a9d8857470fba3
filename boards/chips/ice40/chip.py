"""Lattice iCE40."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
from amaranth import Cat, ClockSignal, Const, Instance, Module, Mux, Signal, Value
from amaranth.vendor import LatticeICE40Platform

from patchwire.boards.chips.base import (
    Chip,
    Pin,
    PllSetting,
    get_yosys_data_file,
    write_final_json,
)
from patchwire.boards.chips.ice40.verification.design import convert_design
from patchwire.boards.chips.ice40.verification.extraction import extract_netlist
from patchwire.boards.chips.ram_contents import RamContents
from patchwire.boards.chips.rams import build_lut_ram, build_sliced_ram, pack_bits, zero_extend
from patchwire.boards.toolchain.nextpnr import PlaceAndRouteRun
from patchwire.boards.verification.netlist import Netlist
from patchwire.errors import VerificationError
from patchwire.hw.logic.primitives import Multipliers, Ram, RamKind
from patchwire.hw.resources import Budget, Fabric, Resources
from patchwire.hw.tools.runner import Tool, run_tool

from .bitstream import HX8K_DIE, UP5K_DIE, Configuration, Die
from .cells import MAC_FLAGS, MAC_SELECTS, MAC_UNUSED_INPUTS, SPRAM_SHAPE, get_ram_data_pins
from .database import load_database
from .delays import get_delays_ps
from .place_and_route import place_and_route
from .timing import compute_fmax_mhz

FABRIC = Fabric(
    ram_shapes=((256, 16), (512, 8), (1024, 4), (2048, 2)),
    ram_output_register=False,
    lut_ram=False,
    spram_shape=SPRAM_SHAPE,
    multiplier_bits=8,
    multipliers_per_dsp=2,
    adder_luts=(1.0, 1.0),
    shared_cells=True,
)

# The pins whose input a PLL's output replaces. An oscillator there must enter through the PLL.
_PLL_PADS = {
    ("iCE40UP5K", "sg48"): {"35"},
}


class Ice40(Chip):
    family = "ice40"
    platform_type = LatticeICE40Platform
    # nextpnr's option, Yosys's timing model, and the part's resources.
    parts: ClassVar = {
        "iCE40UP5K": ("--up5k", "u", Resources(5280, 5280, brams=30, dsps=8, bulk_rams=4)),
        "iCE40HX8K": ("--hx8k", "hx", Resources(7680, 7680, brams=32)),
        "iCE40LP8K": ("--lp8k", "lp", Resources(7680, 7680, brams=32)),
        "iCE40HX4K": ("--hx4k", "hx", Resources(3520, 3520, brams=20)),
    }
    nextpnr = Tool.NEXTPNR_ICE40
    packer = Tool.ICEPACK
    constraints_file = "top.pcf"
    bitstream_file = "top.bin"
    pull_up_attributes: ClassVar = {"PULLUP": "1"}
    max_lut_utilisation = 0.88  # designs that packed to 93% had no legal placement
    seconds_per_lut = (0.002, 0.007)
    block_resources: ClassVar = {"ICESTORM_RAM": "brams", "ICESTORM_DSP": "dsps"}

    @classmethod
    @override
    def from_platform(cls, platform: Any) -> Chip:
        return cls(platform.device, platform.package.lower())

    @property
    @override
    def budget(self) -> Budget:
        return Budget(FABRIC, self.parts[self.part][2])

    @property
    @override
    def clock_limits_mhz(self) -> dict[str, float]:
        # The UltraPlus is the slowest of the family, so its figures are safe for all.
        return {"": 185.0, "SB_RAM40_4K": 150.0, "SB_SPRAM256KA": 70.0, "SB_MAC16": 50.0}

    @property
    @override
    def simulation_models(self) -> list[Path]:
        return [
            Path(__file__).with_name("simulation_models.v"),
            get_yosys_data_file("ice40/cells_sim.v"),
        ]

    @property
    @override
    def netlist_models(self) -> list[str | Path]:
        return [*self.simulation_models]

    def get_ram(self, ram: Ram) -> Module:
        if ram.kind is RamKind.LUT:
            return build_lut_ram(ram, has_lut_ram=False)
        if ram.kind is RamKind.SPRAM:
            return build_sliced_ram(
                ram, [SPRAM_SHAPE], partial(_instantiate_spram, ram), output_register=False
            )
        return build_sliced_ram(
            ram, FABRIC.ram_shapes, partial(_instantiate_block_ram, ram), output_register=False
        )

    def get_multipliers(self, multipliers: Multipliers) -> Module:
        """Each block holds two. The third register is the accumulator's, which adds 0."""
        m = Module()
        for first in range(0, len(multipliers.product), 2):
            pair = slice(first, first + 2)
            a, b = (
                zero_extend(Cat(Cat(x, x[-1].replicate(8 - len(x))) for x in operands[pair]), 16)
                for operands in (multipliers.a, multipliers.b)
            )
            products = Signal(32)
            m.submodules += Instance(
                "SB_MAC16",
                *(("p", name, Const(1, 1)) for name in MAC_FLAGS),
                *(("p", name, Const(1, 2)) for name in MAC_SELECTS),
                *(("i", name, Const(0, 1)) for name in MAC_UNUSED_INPUTS),
                i_CLK=ClockSignal(),
                i_CE=multipliers.en,
                i_A=a,
                i_B=b,
                i_C=Const(0, 16),
                i_D=Const(0, 16),
                o_O=products,
            )
            for half, product in enumerate(multipliers.product[pair]):
                m.d.comb += product.eq(products.word_select(half, 16))
        return m

    @override
    def enumerate_pll_settings(self, input_mhz: float) -> Iterator[PllSetting]:
        for divr in range(16):
            detector_mhz = input_mhz / (divr + 1)
            filter_range = 1 + sum(detector_mhz >= threshold for threshold in (17, 26, 44, 66, 101))
            for divf in range(128):
                vco_mhz = detector_mhz * (divf + 1)
                for divq in range(1, 7):
                    output_mhz = vco_mhz / 2**divq
                    if (
                        10 <= detector_mhz <= 133
                        and 533 <= vco_mhz <= 1066
                        and 16 <= output_mhz <= 275
                    ):
                        divisors = {"DIVR": divr, "DIVF": divf, "DIVQ": divq}
                        yield PllSetting(output_mhz, divisors | {"FILTER_RANGE": filter_range})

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
        locked, core = Signal(), ClockSignal("core")
        ports: dict[str, Any]
        if pin.site in _PLL_PADS.get((self.part, self.package), ()):
            cell = "SB_PLL40_2_PAD"
            ports = {"i_PACKAGEPIN": pad, "o_PLLOUTGLOBALA": oscillator, "o_PLLOUTGLOBALB": core}
        else:
            cell = "SB_PLL40_CORE"
            ports = {"i_REFERENCECLK": pad, "o_PLLOUTGLOBAL": core}
            m.d.comb += oscillator.eq(pad)
        m.submodules.pll = Instance(
            cell,
            *(("p", name, value) for name, value in setting.parameters.items()),
            **ports,
            p_FEEDBACK_PATH="SIMPLE",
            i_RESETB=Const(1, 1),
            i_BYPASS=Const(0, 1),
            o_LOCK=locked,
        )
        return locked

    @override
    def format_constraints(self, pins: Mapping[str, Pin]) -> str:
        return "".join(
            f"set_io {'-pullup yes ' * (pin.attrs.get('PULLUP') == '1')}{name} {pin.site}\n"
            for name, pin in pins.items()
        )

    @override
    def get_synthesis_script(self, top: str, pads: bool) -> list[str]:
        return [f"synth_ice40 -device {self.parts[self.part][1]} -top {top} -run :check"]

    @override
    def get_nextpnr_options(self) -> list[str]:
        chip = [self.parts[self.part][0], "--package", self.package]
        return [*chip, "--pcf", self.constraints_file]

    @property
    def _die(self) -> Die:
        return UP5K_DIE if self.part == "iCE40UP5K" else HX8K_DIE

    @override
    def place_and_route(self, run: PlaceAndRouteRun) -> None:
        """Also lower each frequency in nextpnr's report to what IceStorm's delays allow."""
        place_and_route(run)
        (module,) = run.read_json(f"{run.name}.json")["modules"].values()
        delays_ps = get_delays_ps(self.parts[self.part][1])
        fmax_mhz = compute_fmax_mhz(module, load_database(self._die.name), delays_ps)
        report = run.read_json(f"{run.name}.report")
        with (run.directory / f"{run.name}.log").open("a", encoding="utf-8") as log:
            for clock, frequency in report["fmax"].items():
                mhz = frequency["achieved"] = min(frequency["achieved"], fmax_mhz[clock])
                log.write(f"patchwire: with IceStorm's delays, '{clock}' allows {mhz:.2f} MHz\n")
        run.write_json(f"{run.name}.report", report)

    @override
    def write_bitstream(
        self, directory: Path, name: str, pll: PllSetting, contents: RamContents
    ) -> None:
        final_file = write_final_json(directory / f"{name}.json", pll, contents)
        options = [self.parts[self.part][0], "--package", self.package, "--json", final_file]
        options += ["--no-pack", "--no-place", "--no-route", "--asc", "top.asc"]
        run_tool(self.nextpnr, options, directory)
        run_tool(self.packer, ["top.asc", self.bitstream_file], directory)

    @override
    def read_constraints(self, text: str) -> dict[str, Pin]:
        pins = {}
        for line in filter(None, (line.partition("#")[0].strip() for line in text.splitlines())):
            if not (match := re.fullmatch(r"set_io (-pullup yes )?(\w+) (\w+)", line)):
                raise VerificationError(
                    f"{self.constraints_file} has the unsupported line {line!r}"
                )
            pins[match[2]] = Pin(match[3], attrs=self.pull_up_attributes if match[1] else {})
        return pins

    @override
    def convert_design(self, module: Mapping[str, Any], pins: Mapping[str, Pin]) -> Netlist:
        return convert_design(module, pins)

    @override
    def extract_netlist(self, bitstream: Path, pins: Mapping[str, Pin]) -> Netlist:
        # The HX4K is the 8K die in packages of its own.
        package = f"{self.package}:4k" if self.part == "iCE40HX4K" else self.package
        configuration = Configuration(bitstream.read_bytes(), self._die)
        return extract_netlist(configuration, package, pins)

    @override
    def count_resources(
        self, cells: Mapping[str, int], yosys_cells: Mapping[str, int]
    ) -> Resources:
        ffs = sum(count for cell, count in yosys_cells.items() if cell.startswith("SB_DFF"))
        blocks = (cells.get(f"ICESTORM_{name}", 0) for name in ("RAM", "DSP", "SPRAM"))
        return Resources(cells["ICESTORM_LC"], ffs, *blocks)


def encode_initial_contents(contents: np.ndarray) -> dict[str, int]:
    """Return a block's INIT parameters, from its (depth, width) bits.

    The array is 256 rows of 16 bits. Narrow words 256 apart share a row, their bits interleaved.
    """
    rows = contents.reshape(-1, 256, contents.shape[1]).transpose(1, 2, 0).reshape(16, 256)
    return {f"INIT_{index:X}": pack_bits(row) for index, row in enumerate(rows)}


def _instantiate_block_ram(
    ram: Ram, contents: np.ndarray, write_word: Value, read_word: Signal
) -> Module:
    mode = (16 // len(read_word)).bit_length() - 1
    pins = get_ram_data_pins(mode)
    m = Module()
    write_data, read_data = Signal(16), Signal(16)
    m.d.comb += [
        Cat(write_data[pin] for pin in pins).eq(write_word),
        read_word.eq(Cat(read_data[pin] for pin in pins)),
    ]
    m.submodules.block = Instance(
        "SB_RAM40_4K",
        *(("p", name, Const(row, 256)) for name, row in encode_initial_contents(contents).items()),
        p_READ_MODE=mode,
        p_WRITE_MODE=mode,
        i_RCLK=ClockSignal(),
        i_RCLKE=ram.en,
        i_RE=Const(1, 1),
        i_RADDR=zero_extend(ram.read_address, 11),
        o_RDATA=read_data,
        i_WCLK=ClockSignal(ram.write_domain),
        i_WCLKE=ram.write_clock_en if ram.writable else Const(0, 1),
        i_WE=ram.write_en if ram.writable else Const(0, 1),
        i_WADDR=zero_extend(ram.write_address, 11),
        i_WDATA=write_data,
        i_MASK=Const(0, 16),
    )
    return m


def _instantiate_spram(
    ram: Ram, contents: np.ndarray, write_word: Value, read_word: Signal
) -> Instance:
    return Instance(
        "SB_SPRAM256KA",
        i_CLOCK=ClockSignal(),
        i_CHIPSELECT=ram.en,
        i_WREN=ram.write_en,
        i_ADDRESS=zero_extend(Mux(ram.write_en, ram.write_address, ram.read_address), 14),
        i_DATAIN=write_word,
        i_MASKWREN=Const(0b1111, 4),
        i_STANDBY=Const(0, 1),
        i_SLEEP=Const(0, 1),
        i_POWEROFF=Const(1, 1),  # active low
        o_DATAOUT=read_word,
    )
