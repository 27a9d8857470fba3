"""A tool's truncated output, or corrupt machine code, is never used."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest

from patchwire import outputs
from patchwire.hw.tools import runner
from patchwire.hw.tools.runner import Tool, run_tool, run_yosys
from patchwire.outputs import DiskFullError

ADDER = "module adder(input [15:0] a, b, output [15:0] sum); assign sum = a + b; endmodule"
PACKER_INPUTS = {
    Tool.ECPPACK: ("top.config", ".device LFE5U-25F\n\n", "top.bit"),
    Tool.ICEPACK: ("top.asc", ".device 5k\n.logic_tile 1 1\n", "top.bin"),
}


@pytest.fixture
def limit_file_size(monkeypatch):
    """Fails the tools' writes past a size. The probe still fits, as if space were freed later."""
    monkeypatch.setattr(outputs, "_PROBE_BYTES", 1)

    @contextmanager
    def apply_limit(byte_count):
        original = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original)

    return apply_limit


@pytest.mark.parametrize("tool", PACKER_INPUTS)
def test_truncated_bitstream_raises_disk_full_error(tool, limit_file_size, tmp_path):
    input_name, text, output_name = PACKER_INPUTS[tool]
    (tmp_path / input_name).write_text(text)
    run_tool(tool, [input_name, output_name], tmp_path)
    with pytest.raises(DiskFullError, match=f"disk is full.*{output_name} is truncated"):
        with limit_file_size((tmp_path / output_name).stat().st_size // 2):
            run_tool(tool, [input_name, output_name], tmp_path)


@pytest.mark.parametrize("command", ["write_json out.json", "write_verilog out.v"])
def test_truncated_netlist_raises_disk_full_error(command, limit_file_size, tmp_path):
    (tmp_path / "adder.v").write_text(ADDER)
    script = ["read_verilog adder.v", "techmap", command]
    run_yosys(script, tmp_path)
    with pytest.raises(DiskFullError, match=r"out\.\w+ is truncated"), limit_file_size(16384):
        run_yosys(script, tmp_path)


def test_tool_failure_on_a_full_disk_raises_disk_full_error(tmp_path, monkeypatch):
    def fail_to_create(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", fail_to_create)
    with pytest.raises(DiskFullError, match="disk is full"):
        run_tool(Tool.ICEPACK, ["missing.asc"], tmp_path)


def test_altered_machine_code_is_recompiled(tmp_path):
    def compile_icepack():
        (path,) = runner._compile_tool.__wrapped__(Tool.ICEPACK, tmp_path).glob("*/*.wasm/*")
        return path

    path = compile_icepack()
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(b"altered")
    assert b"altered" not in compile_icepack().read_bytes()


def test_tool_exits_when_its_parent_is_killed():
    tool_program = (
        runner._EXIT_WITH_PARENT + "import time; print(os.getpid(), flush=True); time.sleep(60)"
    )
    program = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    assert Tool.YOSYS.command[-1].startswith(runner._EXIT_WITH_PARENT)
    command = [sys.executable, "-c", program, tool_program]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        tool_pid = int(parent.stdout.readline())
        parent.kill()
        try:
            parent.communicate(timeout=20)  # returns when the tool closes the inherited pipe
        except subprocess.TimeoutExpired:
            os.kill(tool_pid, signal.SIGKILL)
            raise
