"""Behaviour common to all commands: help, failures, exit statuses and signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from patchwire import __version__, progress
from patchwire.cli import display, main
from patchwire.cli.output import escape_controls, format_table
from patchwire.errors import HardwareError
from patchwire.model import model_file

PROGRAM = Path(sys.executable).with_name("patchwire")
MODEL = "mnist-pcanet-small"


def run_python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_version(cli):
    result = cli("--version")
    assert (result.status, result.out) == (0, f"patchwire {__version__}\n")


@pytest.mark.parametrize("name", main.COMMANDS)
def test_every_command_has_help_and_json(name, cli):
    assert f"\n  {name} " in cli().out
    result = cli(name, "--help")
    assert result.status == 0
    assert "--json" in result.out


@pytest.mark.parametrize(
    ("arguments", "slow_modules"),
    [
        (["--help"], {"numpy", "amaranth", "PIL"}),
        (["eval", MODEL, "mnist-5k", "--limit=1"], {"amaranth", "sklearn", "numba"}),
    ],
)
def test_slow_imports_are_deferred(arguments, slow_modules):
    code = (
        "import sys, patchwire.cli.main as m\n"
        "assert not m.run_command_line(sys.argv[1:]); print(*sys.modules)"
    )
    result = run_python(code, *arguments)
    assert result.returncode == 0, result.stderr
    assert not slow_modules & set(result.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("patchwire pre", "predict"),
        ("patchwire train d --rec", "--recipe"),
        ("patchwire train d --recipe pcanet-sm", "pcanet-small"),
        ("patchwire train d --board ice", "icebreaker"),
        ("patchwire eval mnist-pcanet-sm", "mnist-pcanet-small"),
        ("patchwire eval m fash", "fashion-mnist"),
        ("patchwire eval ./", ""),  # which leaves file names to the shell
    ],
)
def test_shell_completion(line, expected, cli, monkeypatch, capsys):
    monkeypatch.setenv("_PATCHWIRE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", line)
    monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
    with pytest.raises(SystemExit):
        cli()
    assert capsys.readouterr().out.strip() == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "No such command"),
        ("eval mnist-pcanet", "Missing argument"),
        ("eval mnist-pcanet mnist-5k --limit 0", "--limit"),
        ("eval missing mnist-5k", "missing does not exist"),
        ("eval empty mnist-5k", "empty is damaged"),
        ("eval mnist-pcanet missing", "missing does not exist"),
        ("eval mnist-pcanet empty", "empty has no rows"),
        ("eval mnist-pcanet .", "contains no data set"),
        ("predict mnist-pcanet missing.png", "missing.png does not exist"),
        ("predict mnist-pcanet empty", "empty is not an image"),
        ("predict mnist-pcanet empty --port virtual", "mnist-pcanet is a model"),
        ("train mnist-5k -o m --recipe pcanot", "no recipe 'pcanot'"),
        ("train mnist-5k -o m --set epoch=1", "Did you mean epochs"),
        ("train mnist-5k -o m --board zynq", "icebreaker"),
        ("train mnist-5k -o m --size big", "--size"),
        ("train mnist-5k -o m --size 2000", "outside the limits"),
        ("train mnist-5k -o .", "is a directory"),
        ("report mnist-pcanet mnist-5k -o r.html --build missing", "missing does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").touch()
    result = cli(*arguments.split(), "--json")
    assert result.status == 2
    assert result.err.count("Error: ") == 1
    assert cause in result.err
    assert cause in result.json["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (HardwareError("No reply."), 1, "No reply."),
        (PermissionError(13, "Permission denied", "m"), 2, "m: Permission denied."),
        (MemoryError(), 2, "Out of memory."),
    ],
)
def test_other_failures_have_no_traceback(error, status, message, cli, monkeypatch):
    def raise_error(name):
        raise error

    monkeypatch.setattr(model_file, "load_model", raise_error)
    result = cli("eval", "m", "d")
    assert (result.status, result.out) == (status, "")
    assert result.err.startswith(f"Error: {message}")


def test_sigterm_during_write_keeps_the_earlier_output(cli, tmp_path):
    arguments = ["report", MODEL, "mnist-5k", "--limit=3", "-o", tmp_path / "r.html"]
    assert cli(*arguments).status == 0
    before = (tmp_path / "r.html").read_bytes()
    code = """
import pathlib, signal
from patchwire.cli.main import main
def write_partially(path, text, encoding):
    path.write_bytes(text[:100].encode())
    signal.raise_signal(signal.SIGTERM)
pathlib.Path.write_text = write_partially
signal.signal(signal.SIGTERM, signal.SIG_DFL)
main()"""
    result = run_python(code, *arguments)
    assert result.returncode == 128 + signal.SIGTERM
    assert result.stderr.endswith("Error: Interrupted.\n")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_output_is_escaped_for_an_ascii_terminal(digits, save_class_directories, tmp_path):
    save_class_directories(tmp_path, digits[0][:1], ["猫"])
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output([PROGRAM, "predict", MODEL, tmp_path], env=ascii_only)
    assert rb"\u732b" in out


def test_control_characters_are_escaped():
    assert escape_controls("é猫\x1b[2J\r\n\x9b\u202e\udcff") == r"é猫\x1b[2J\r\n\x9b\u202e\udcff"


def test_tables_align_wide_characters_and_numbers():
    lines = format_table(("Class", "Images"), [("猫", 1200), ("[red]", 3)]).splitlines()
    assert lines == ["Class  Images", "-----  ------", "猫      1,200", "[red]       3"]


@pytest.mark.parametrize("progress_display", [display.log_progress, display.ProgressBars()])
def test_only_long_tasks_are_logged_on_standard_error(progress_display, capsys, monkeypatch):
    with progress.shown_on(progress_display):
        with progress.track_task("Quick"):
            pass
        monkeypatch.setattr(display, "_MIN_LOGGED_DURATION_S", 0)
        with progress.track_task("Reading [/red]\x1b", 2) as advance:
            advance(1)
    out, err = capsys.readouterr()
    assert out == ""
    assert r"Reading [/red]\x1b: done in" in err
    assert "Quick: done" not in err


@pytest.mark.parametrize("module", ["typer", "amaranth.back.rtlil"])
def test_interrupt_prints_one_line(module, tiny_model, tmp_path, monkeypatch):
    """At start-up, and while a design exists that Amaranth has not elaborated."""
    monkeypatch.setenv("PATCHWIRE_CACHE", str(tmp_path))
    program = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == "typer" == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
from patchwire.cli.main import main
if {module!r} != "typer":
    from amaranth import Module
    from patchwire.hw.core import Core
    Core.elaborate = lambda self, platform: [Module(), signal.raise_signal(signal.SIGINT)]
main()
"""
    model_file.save_model(tiny_model(), model_path := tmp_path / "model.npz")
    result = run_python(program, "verilog", model_path, "-o", tmp_path / "core.v")
    assert result.returncode == 130 and result.stderr.endswith("Error: Interrupted.\n")
    assert "Traceback" not in result.stderr and "Unused" not in result.stderr


def test_full_standard_output_prints_one_line():
    command = [PROGRAM, "predict", "missing.npz", "missing.png", "--json"]
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and result.stderr.count("\n") == 1
