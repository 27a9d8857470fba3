"""The ``patchwire`` program: dispatches to a command, and reports any error in one message."""

import importlib
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, NoReturn

from patchwire import __version__, progress
from patchwire.errors import InputError, PatchwireError

from . import display, output

if TYPE_CHECKING:
    from typer import Typer

# In the order of --help. Each is the function ``command`` in the module of that name, and it
# defers slow imports until it runs.
COMMANDS = [
    "demo",
    "train",
    "eval",
    "predict",
    "scan",
    "plan",
    "verilog",
    "sim",
    "build",
    "verify",
    "load",
    "compare",
    "benchmark",
    "weights",
    "explore",
    "report",
    "doctor",
]
_INTERRUPT_MESSAGE = "Interrupted."


class _SignalInterrupt(BaseException):
    """Raised by a signal, so that every incomplete output is cleaned up."""

    @property
    def exit_status(self) -> int:
        return 128 + self.args[0]


def _handle_signal(signal_number: int, frame: object) -> NoReturn:
    # Amaranth would warn about every part of a design that was never elaborated.
    warnings.simplefilter("ignore")
    raise _SignalInterrupt(signal_number)


def create_app(names: Sequence[str] = COMMANDS) -> Typer:
    import typer  # after main() has installed its signal handlers

    def print_version(is_requested: bool) -> None:
        if is_requested:
            print(f"patchwire {__version__}")
            raise typer.Exit

    version_option = typer.Option(
        "--version", callback=print_version, is_eager=True, help="Show the version."
    )

    def run_program(version: Annotated[bool, version_option] = False) -> None:
        """From labelled images to a bit-exact classifier on a small FPGA board."""

    app = typer.Typer(
        callback=run_program,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in names:
        command = importlib.import_module(f".{name}", __package__).command
        # An explicit short_help is wrapped, and not truncated.
        app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def run_command_line(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    from typer import TyperException

    arguments = list(arguments) or ["--help"]
    command_names = arguments[:1] if arguments[0] in COMMANDS else []
    as_json = "--json" in arguments and not {"-h", "--help"} & set(arguments)
    with output.reserve_stdout_for_json() if as_json else nullcontext():
        try:
            with progress.shown_on(display.for_standard_error()):
                app = create_app(command_names or COMMANDS)
                return app(arguments, prog_name="patchwire", standalone_mode=False) or 0
        except PatchwireError as error:
            message, status = str(error), error.exit_status
        except TyperException as error:
            hint = f"See `patchwire {' '.join([*command_names, '--help'])}`."
            message, status = f"{error.format_message()}\n{hint}", error.exit_code
        except OSError as error:
            path_prefix = f"{error.filename}: " if error.filename else ""
            message, status = f"{path_prefix}{error.strerror or error}.", InputError.exit_status
        except MemoryError:
            message = "Out of memory. Try fewer images (--limit), or a smaller recipe."
            status = InputError.exit_status
        except _SignalInterrupt as interrupt:
            message, status = _INTERRUPT_MESSAGE, interrupt.exit_status
        output.print_error(message)
        return status


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, _handle_signal)
    try:
        sys.exit(run_command_line(sys.argv[1:]))
    except _SignalInterrupt as interrupt:  # before the command started
        output.print_error(_INTERRUPT_MESSAGE)
        sys.exit(interrupt.exit_status)
