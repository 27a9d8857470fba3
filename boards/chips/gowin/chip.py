"""Gowin GW1N and GW2A."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, override

import numpy as np
from amaranth import ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.vendor import GowinPlatform

from patchwire.boards.chips.base import (
    Chip,
    Pin,
    PllSetting,
    get_yosys_data_file,
    write_final_json,
)
from patchwire.boards.chips.ram_contents import RamContents
from patchwire.boards.chips.rams import (
    build_lut_ram,
    build_sliced_ram,
    get_block_addresses,
    pack_bits,
    zero_extend,
)
from patchwire.boards.verification.netlist import Netlist
from patchwire.errors import VerificationError
from patchwire.hw.logic.primitives import Ram, RamKind
from patchwire.hw.resources import Budget, Fabric, Resources
from patchwire.hw.tools.runner import Tool, run_tool

# Adders are made of LUTs: this nextpnr's carry chains can compute wrong sums on the chip.
FABRIC = Fabric(ram_output_register=False, adder_luts=(1.3, 0.0), shared_cells=True)

# The CE pin that each OCE pin of a block RAM follows. Gowin documents OCE as unused without an
# output register, but nextpnr's authors saw missed and spurious reads unless the two were equal.
_READ_ENABLES = {
    **{cell: {"OCE": "CE"} for cell in ("SP", "SPX9")},
    **{cell: {"OCE": "CEB"} for cell in ("SDPB", "SDPX9B")},
    **{cell: {"OCEA": "CEA", "OCEB": "CEB"} for cell in ("DPB", "DPX9B")},
}
_PORT_SETTING = re.compile(r'IO_PORT "(\w+)" (\w+)=(\S+);')


class Gowin(Chip):
    """``part`` is the family as Apicula names it, and ``package`` the full ordering code."""

    family = "gowin"
    platform_type = GowinPlatform
    # The part's resources, and its PLL's minimum and maximum VCO frequencies in MHz.
    parts: ClassVar = {
        "GW1N-9C": (Resources(8640, 6480, brams=26), 400, 1200),
        "GW2A-18": (Resources(20_736, 15_552, brams=46), 500, 1250),
        "GW2A-18C": (Resources(20_736, 15_552, brams=46), 500, 1250),
    }
    nextpnr = Tool.NEXTPNR_GOWIN
    packer = Tool.GOWIN_PACK
    constraints_file = "top.cst"
    bitstream_file = "top.fs"
    pull_up_attributes: ClassVar = {"PULL_MODE": "UP"}
    max_lut_utilisation = 0.85
    seconds_per_lut = (0.003, 0.028)
    block_resources: ClassVar = {"BSRAM": "brams"}

    @classmethod
    @override
    def from_platform(cls, platform: Any) -> Chip:
        # An R marks the same die with a RAM chip in its package.
        return cls(platform.family.replace("R-", "-"), platform.part)

    @property
    @override
    def budget(self) -> Budget:
        return Budget(FABRIC, self.parts[self.part][0])

    @property
    @override
    def clock_limits_mhz(self) -> dict[str, float]:
        return {"": 150.0}

    @property
    @override
    def simulation_models(self) -> list[Path]:
        return [Path(__file__).with_name("simulation_models.v")]

    @property
    @override
    def netlist_models(self) -> list[str | Path]:
        # Yosys declares the block RAMs, but gives them no behaviour.
        yosys_models = get_yosys_data_file("gowin/cells_sim.v").read_text(encoding="utf-8")
        modules = re.findall(
            r"^module (?:LUT|MUX|DFF|RAM16|VCC|GND).*?endmodule", yosys_models, re.M | re.S
        )
        return [*self.simulation_models, "\n".join(modules)]

    def get_ram(self, ram: Ram) -> Module:
        if ram.kind is RamKind.LUT:
            return build_lut_ram(ram)
        return build_sliced_ram(
            ram, FABRIC.ram_shapes, partial(_instantiate_block_ram, ram), output_register=False
        )

    @override
    def enumerate_pll_settings(self, input_mhz: float) -> Iterator[PllSetting]:
        _, min_vco_mhz, max_vco_mhz = self.parts[self.part]
        for idiv in range(64):
            detector_mhz = input_mhz / (idiv + 1)
            for fbdiv in range(64):
                output_mhz = detector_mhz * (fbdiv + 1)
                for odiv in (2, 4, 8, 16, 32, 48, 64, 80, 96, 112, 128):
                    if 3 <= detector_mhz <= 400 and min_vco_mhz < output_mhz * odiv < max_vco_mhz:
                        divisors = {"IDIV_SEL": idiv, "FBDIV_SEL": fbdiv, "ODIV_SEL": odiv}
                        yield PllSetting(output_mhz, divisors)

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
        locked = Signal()
        m.d.comb += oscillator.eq(pad)
        m.submodules.pll = Instance(
            "rPLL",
            *(("p", name, value) for name, value in setting.parameters.items()),
            *(("i", name, Const(0, 1)) for name in ("CLKFB", "RESET", "RESET_P")),
            *(("i", name, Const(0, 4)) for name in ("PSDA", "DUTYDA", "FDLY")),
            *(("i", name, Const(0, 6)) for name in ("FBDSEL", "IDSEL", "ODSEL")),
            p_FCLKIN=f"{input_mhz:g}",
            p_DEVICE=self.part,
            p_CLKFB_SEL="internal",
            i_CLKIN=pad,
            o_CLKOUT=ClockSignal("core"),
            o_LOCK=locked,
        )
        return locked

    @override
    def format_constraints(self, pins: Mapping[str, Pin]) -> str:
        lines = []
        for name, pin in pins.items():
            lines.append(f'IO_LOC "{name}" {pin.site};\n')
            lines += [f'IO_PORT "{name}" {key}={value};\n' for key, value in pin.attrs.items()]
        return "".join(lines)

    @override
    def read_constraints(self, text: str) -> dict[str, Pin]:
        pins: dict[str, Pin] = {}
        for line in text.splitlines():
            if match := re.fullmatch(r'IO_LOC "(\w+)" (\w+);', line):
                pins[match[1]] = Pin(match[2])
            elif (match := _PORT_SETTING.fullmatch(line)) and match[1] in pins:
                pin = pins[match[1]]
                pins[match[1]] = Pin(pin.site, attrs={**pin.attrs, match[2]: match[3]})
            else:
                raise VerificationError(
                    f"{self.constraints_file} has the unsupported line {line!r}"
                )
        return pins

    @override
    def get_synthesis_script(self, top: str, pads: bool) -> list[str]:
        options = f"-family {self.part[:4].lower()} -noalu -nodsp -nowidelut -setundef"
        return [f"synth_gowin -top {top} {options}{'' if pads else ' -noiopads'} -run :check"]

    @override
    def get_nextpnr_options(self) -> list[str]:
        family, pins = f"family={self.part}", f"cst={self.constraints_file}"
        return ["--device", self.package, "--vopt", family, "--vopt", pins]

    @override
    def postprocess_netlist(self, module: dict[str, Any]) -> None:
        """Make OCE follow CE in the block RAMs that Yosys infers, where it ties OCE high."""
        for cell in module["cells"].values():
            connections = cell["connections"]
            for output_enable, enable in _READ_ENABLES.get(cell["type"], {}).items():
                connections[output_enable] = connections[enable]

    @override
    def count_route_through_luts(self, packing_log: str) -> int:
        """The placer adds one before each flip-flop that is not paired with a LUT."""
        (pair_count,) = re.findall(r"Constrained (\d+) LUTFF pairs", packing_log)
        (flip_flop_count,) = re.findall(r"\sDFF: +(\d+)/", packing_log)
        (lut_ram_count,) = re.findall(r"RAM16SDP4: +(\d+)/", packing_log)
        # Before placement, each LUT RAM has four LUTs and six flip-flops as placeholders.
        return int(flip_flop_count) - int(pair_count) - 10 * int(lut_ram_count)

    @override
    def write_bitstream(
        self, directory: Path, name: str, pll: PllSetting, contents: RamContents
    ) -> None:
        final_file = write_final_json(directory / f"{name}.json", pll, contents)
        run_tool(self.packer, ["-d", self.part, "-o", self.bitstream_file, final_file], directory)

    @override
    def convert_design(self, module: Mapping[str, Any], pins: Mapping[str, Pin]) -> Netlist:
        # Apicula is slow to import.
        from patchwire.boards.chips.gowin.verification.design import convert_design

        return convert_design(self.part, module, pins)

    @override
    def extract_netlist(self, bitstream: Path, pins: Mapping[str, Pin]) -> Netlist:
        from patchwire.boards.chips.gowin.verification.extraction import extract_netlist

        return extract_netlist(self.part, self.package, bitstream, pins)

    @override
    def count_resources(
        self, cells: Mapping[str, int], yosys_cells: Mapping[str, int]
    ) -> Resources:
        ffs = sum(count for cell, count in yosys_cells.items() if cell.startswith("DFF"))
        return Resources(cells["LUT4"], ffs, cells["BSRAM"])


def encode_initial_contents(contents: np.ndarray) -> dict[str, int]:
    """Return a block's INIT_RAM parameters, which hold its (depth, width) bits in order."""
    return {
        f"INIT_RAM_{index:02X}": pack_bits(row)
        for index, row in enumerate(contents.reshape(64, -1))
    }


def _instantiate_block_ram(
    ram: Ram, contents: np.ndarray, write_data: Value, read_data: Signal
) -> Module:
    """The pins and settings are those that Yosys gives a block of this shape, except for OCE."""
    depth, width = contents.shape
    cell, pin_count = ("SDPX9B", 36) if width >= 9 else ("SDPB", 32)
    write_address, read_address = get_block_addresses(
        ram, depth, Const(0b11111 if width >= 18 else 0, 5)
    )
    m, data = Module(), Signal(pin_count)
    m.d.comb += read_data.eq(data)
    m.submodules.block = Instance(
        cell,
        *(
            ("p", name, Const(row, 8 * pin_count))
            for name, row in encode_initial_contents(contents).items()
        ),
        *(("p", f"BIT_WIDTH_{port}", width) for port in (0, 1)),
        *(("p", f"BLK_SEL_{port}", Const(0, 3)) for port in (0, 1)),
        *(("i", f"BLKSEL{port}", Const(0, 3)) for port in "AB"),
        *(("i", f"RESET{port}", Const(0, 1)) for port in "AB"),
        p_READ_MODE=Const(0, 1),
        p_RESET_MODE="SYNC",
        i_CLKA=ClockSignal(ram.write_domain),
        i_CEA=ram.write_en & ram.write_clock_en if ram.writable else Const(0, 1),
        i_ADA=write_address,
        i_DI=zero_extend(write_data, pin_count),
        i_CLKB=ClockSignal(),
        i_CEB=ram.en,
        i_OCE=ram.en,
        i_ADB=read_address,
        o_DO=data,
    )
    return m
