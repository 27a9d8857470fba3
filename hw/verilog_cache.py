"""Caches generated Verilog between simulations and builds of the same design."""

from collections.abc import Callable
from dataclasses import fields

import joblib

from patchwire.cache import Code, open_entry
from patchwire.hw.tools.runner import Tool

from .plan import Plan

GENERATOR_CODE = Code(
    include=("model/*.py", "model/stages/**/*.py", "hw/**/*.py", "boards/chips/**/*.py"),
    distributions=("amaranth", "numpy"),
)


def get_cached_verilog(generate: Callable[[], str], plan: Plan, *details: object) -> str:
    """Return ``generate()``, which must depend only on ``plan`` and the ``repr`` of ``details``."""
    stages = [
        (stage.name, *(getattr(stage, field.name) for field in fields(stage)))
        for stage in plan.pipeline.stages
    ]
    parts = [
        joblib.hash(part) if hasattr(part, "dtype") else part
        for stage_fields in stages
        for part in stage_fields
    ]
    code = GENERATOR_CODE.key, Tool.YOSYS.distribution.version
    with open_entry("verilog", (code, parts, plan.fabric, plan.parameters, details)) as entry:
        path = entry.directory / "design.v"
        entry.run_step("verilog", lambda: path.write_text(generate(), "utf-8"), [path.name])
        return path.read_text(encoding="utf-8")
