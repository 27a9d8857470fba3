"""Corrupt cached Verilog and simulator programs are regenerated."""

import subprocess

from patchwire.hw.export import core_verilog
from patchwire.hw.planner import plan
from patchwire.sim.verilator import compile_program


def test_truncated_verilog_is_regenerated(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHWIRE_CACHE", str(tmp_path))
    core_plan = plan(tiny_model().pipeline)
    expected = core_verilog(core_plan)
    (path,) = tmp_path.glob("entries/verilog-*/*.v")
    path.write_text("")
    assert core_verilog(core_plan) == expected and "endmodule" in expected


def test_corrupt_program_is_recompiled():
    sources = "module empty; endmodule", "empty", "int main() { return 7; }"
    for corrupt_file in (lambda path: path.write_bytes(b""), lambda path: path.chmod(0o644)):
        corrupt_file(compile_program(*sources, optimise=0))
        assert subprocess.run([compile_program(*sources, optimise=0)]).returncode == 7
