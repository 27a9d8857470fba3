"""The scanner as a Verilog module with AXI4-Stream ports."""

from pathlib import Path
from typing import Any

from amaranth.lib import data

from patchwire.hw.export import AxiWrapper, write_export
from patchwire.hw.verilog import to_verilog

from .plan import ScanPlan
from .scanner import Scanner

MODULE_NAME = "patchwire_scanner"


def generate_scanner_verilog(plan: ScanPlan, platform: Any = None) -> str:
    """Return module ``MODULE_NAME``. Its threshold is the model's, as a constant."""
    return to_verilog(AxiWrapper(Scanner(plan)), MODULE_NAME, platform=platform)


def export_scanner(plan: ScanPlan, path: str | Path, platform: Any = None) -> None:
    write_export(path, lambda: _format_header(plan) + generate_scanner_verilog(plan, platform))


def _format_header(plan: ScanPlan) -> str:
    front_end, search = plan.front_end, plan.front_end.search
    rows, columns, channels = front_end.rescale.input_spec.shape
    scales = ", ".join(f"{scale:g}" for scale in search.scales)
    return (
        f"// s_axis: {rows} rows of {columns} pixels of {channels} 8-bit samples, in raster order; "
        "1 pixel a beat.\n"
        "// m_axis: a beat for each window whose signed score exceeds "
        f"{front_end.model.threshold}: {_format_fields(plan.results.hit)}.\n"
        f"//   Then a beat with tlast: {_format_fields(plan.results.summary)}.\n"
        f"// A window's top left is at (column * {search.stride} - {search.margin[1]}, "
        f"row * {search.stride} - {search.margin[0]}) times its level's scale: {scales}.\n"
        f"// A frame every {plan.cycles_per_frame} cycles or fewer. "
        "rst is synchronous and active high.\n\n"
    )


def _format_fields(layout: data.StructLayout) -> str:
    return ", ".join(
        f"{name} [{field.offset + field.width - 1}:{field.offset}]" for name, field in layout
    )
