"""Amaranth designs as Verilog-2005 text."""

import re
import tempfile
from pathlib import Path
from typing import Any

from amaranth.back import rtlil

from patchwire.hw.tools.runner import run_yosys

# ``keep`` on a wire only preserves its name: Yosys merges equal flip-flops unless the cells have
# the attribute too.
KEEP_REGISTERS = "setattr -set keep 1 a:keep %ci1:+$dff[Q] t:$dff %i"

_UNDEFINED_READ_REGISTER = re.compile(r"(parameter \\INIT_VALUE \d+')(x+)")
_REMOVE_ATTRIBUTES = "-remove generator -remove top -remove src -remove amaranth.hierarchy"


def to_verilog(design: Any, name: str, ports: Any = None, platform: Any = None) -> str:
    """Return ``design`` as Verilog module ``name``. The output is deterministic.

    ``ports`` is as for Amaranth's own ``convert``: a list of signals, a dict of
    ``name: (signal, None)``, or ``None`` for a component's signature.

    In a four-state simulator every register starts defined, a memory's read register included.
    Logic is written as continuous assignments, which cannot miss a change at time 0 as
    ``always @*`` can.
    """
    text = rtlil.convert(design, name=name, platform=platform, ports=ports, emit_src=False)
    text = _UNDEFINED_READ_REGISTER.sub(lambda match: match[1] + "0" * len(match[2]), text)
    with tempfile.TemporaryDirectory(prefix="patchwire-") as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "design.il").write_text(text, encoding="utf-8")
        script = [
            "read_rtlil design.il",
            "proc -norom -noopt",
            "memory_collect",
            "opt_clean",
            KEEP_REGISTERS,
            f"attrmap {_REMOVE_ATTRIBUTES}",
            f"attrmap -modattr {_REMOVE_ATTRIBUTES}",
            "write_verilog design.v",
        ]
        run_yosys(script, directory)
        _banner, verilog = (directory / "design.v").read_text(encoding="utf-8").split("\n", 1)
        return verilog.lstrip()
