"""Block RAM contents do not affect routing, so the tools receive placeholders instead.

A design with new weights then has the same cache key, and only its bitstream is written again.
"""

import re
from dataclasses import dataclass, field
from typing import Any

_ROW = re.compile(r"(\.INIT(?:VAL|_RAM)?_[0-9A-F]{1,2}\(\d+'h)([0-9a-f]+)(?=\))")

# A placeholder is this tag above a row's index. It uses only bits that an ECP5's rows store.
_PLACEHOLDER_TAG, _INDEX_BITS = 0x2A5C3_1B7E4_39D21_0C6F8, 20


@dataclass
class RamContents:
    """The rows of initial contents that were replaced with placeholders in a design."""

    rows: list[int] = field(default_factory=list)
    resolved_count: int = 0

    def replace_with_placeholders(self, verilog: str) -> str:
        def replace_row(row: re.Match[str]) -> str:
            self.rows.append(int(row[2], 16))
            return f"{row[1]}{_PLACEHOLDER_TAG << _INDEX_BITS | len(self.rows) - 1:x}"

        return _ROW.sub(replace_row, verilog)

    def resolve_placeholder(self, row: int) -> int:
        """Return the contents that ``row`` refers to if it is a placeholder, or else ``row``."""
        tag, index = divmod(row, 1 << _INDEX_BITS)
        if tag != _PLACEHOLDER_TAG:
            return row
        self.resolved_count += 1
        return self.rows[index]


def count_placeholders(module: dict[str, Any]) -> int:
    """Count the placeholders in a module of Yosys's JSON, which omits unused blocks."""
    values = (value for cell in module["cells"].values() for value in cell["parameters"].values())
    return sum(f"{_PLACEHOLDER_TAG:b}" in value for value in values)
