"""Command output. Text is never parsed as markup, and control characters are escaped."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, TextIO

_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


@dataclass
class _JsonOutput:
    stream: TextIO | None = None
    is_printed: bool = False


_json_output = _JsonOutput()


@contextmanager
def reserve_stdout_for_json() -> Iterator[None]:
    """Reserve standard output for one JSON object: all other output goes to standard error."""
    _json_output.stream, _json_output.is_printed = sys.stdout, False
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _json_output.stream = None


def escape_controls(value: object, keep: str = "") -> str:
    """Escape control characters, except those in ``keep``."""

    def is_safe(character: str) -> bool:
        is_control = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        return character in keep or not (is_control or character in _DIRECTION_OVERRIDES)

    return "".join(c if is_safe(c) else ascii(c)[1:-1] for c in str(value))


def print_result(as_json: bool, result: dict[str, Any], *paragraphs: str) -> None:
    """Print a command's result, once: ``result`` if ``as_json``, else ``paragraphs``."""
    if as_json:
        print(json.dumps(result, default=_to_json_value), file=_json_output.stream, flush=True)
        _json_output.is_printed = True
    else:
        print(escape_controls("\n\n".join(filter(None, paragraphs)), keep="\n"), flush=True)


def print_messages(*messages: str) -> None:
    """Print warnings or status messages on standard error."""
    for message in messages:
        print(escape_controls(message, keep="\n"), file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    print_messages(f"Error: {message}")
    if _json_output.stream and not _json_output.is_printed:
        with suppress(OSError):  # a full standard output may be the failure itself
            print_result(True, {"error": message})


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Align columns without truncation, numeric ones to the right. ``headings`` may be empty."""
    from rich.cells import cell_len

    body = [
        [f"{cell:,}" if type(cell) is int else escape_controls(cell) for cell in row]
        for row in rows
    ]
    lines = [list(map(escape_controls, headings)), *body] if headings else body
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    is_numeric = [
        all(not cell.strip("0123456789,.%-+ ") for cell in column)
        for column in zip(*body, strict=True)
    ] or [False] * len(widths)
    if headings:
        lines.insert(1, ["-" * width for width in widths])

    def pad_cell(cell: str, width: int, align_right: bool) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if align_right else cell + padding

    return "\n".join(
        "  ".join(map(pad_cell, line, widths, is_numeric, strict=False)).rstrip() for line in lines
    )


def _to_json_value(value: Any) -> Any:
    """Convert a path, or a NumPy scalar or array, to a JSON value."""
    return str(value) if isinstance(value, PurePath) else value.tolist()
