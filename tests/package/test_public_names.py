"""Every name that version 0.1.0's manual shows can still be imported from the same path."""

import pkgutil

import pytest

PUBLIC_NAMES = {
    "errors": "PatchwireError InputError HardwareError ToolError",
    "progress": "shown_on",
    "model": "load_data load_model load_recipe save_model train retrain_classifier PCANet "
    "SparseCoding",
    "model.data": "from_arrays Labelled",
    "model.evaluation": "evaluate",
    "model.model_file": "load_model",
    "model.training": "teacher_notes",
    "model.stages": "BlockHistogram ExtremaPool FilterBank Linear Pyramid Rescale SignHash Window",
    "model.scanning": "scan Search.of",
    "model.scanning.training": "Course",
    "hw.core": "Core",
    "hw.planner": "plan",
    "hw.export": "core_verilog",
    "hw.verilog": "to_verilog",
    "hw.scanner": "Scanner plan_scanner",
    "boards.build": "build measure plan_for Build.open",
    "boards.board": "Board.from_platform",
    "boards.sizing": "fits_board",
    "boards.loader": "load",
    "boards.explore": "explore",
    "sim.connect": "connect",
    "sim.core": "simulate",
    "cli.reporting": "write_report",
    "cli.display": "for_standard_error",
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_public_names_resolve(module):
    for name in PUBLIC_NAMES[module].split():
        assert callable(pkgutil.resolve_name(f"patchwire.{module}:{name}"))
