"""Restricts the Verilog of an untrusted build directory to logic.

A simulator turns Verilog into a program, so a system task, a directive or a foreign function in
an untrusted build would run with the user's privileges. The text is regenerated from the
plain tokens that Yosys uses. It then has no backtick, no backslash, and no dollar sign but those of
``$signed`` and ``$unsigned``, so safety does not depend on a simulator's lexer matching this one.
"""

import re

from patchwire.errors import InputError

_TOKEN = re.compile(
    r"""
      (?P<comment> /\*.*?\*/ | //[^\n]* )
    | (?P<word> [A-Za-z_]\w* )
    | \\ (?P<escaped> [!-~]+ ) \s
    | \$ (?:un)?signed (?![\w$])
    | " [\w\ .,:+-]* "
    | [\s\d()\[\]{}<>=!~&|^+\-*%?,;.@\#']+ | :(?!:) | /(?!\*)
    | (?P<other> \S{1,30} )
    """,
    re.ASCII | re.DOTALL | re.VERBOSE,
)
# Keywords that access anything outside the design, or can make a simulator loop forever.
_FORBIDDEN_KEYWORDS = {
    *("import", "export", "extern", "include", "config", "library", "bind", "class", "package"),
    *("randomize", "while", "forever", "for", "foreach", "do"),
}
# A simulator accepts these directly after a number, where _TOKEN does not see a keyword.
_DPI_KEYWORD = re.compile(r"(?:im|ex)port\b")


def sanitise_verilog(verilog: str, name: str) -> str:
    """Rewrite escaped names and strip comments, which can hold pragmas, or raise ``InputError``."""

    def create_error(match: re.Match[str]) -> InputError:
        line = match.string.count("\n", 0, match.start()) + 1
        return InputError(
            f"{name} will not be run: line {line} contains {match[0]!r}, which patchwire never "
            "writes and which could act outside the simulation. Build it again."
        )

    def rewrite_token(token: re.Match[str]) -> str:
        if token["other"] or token["word"] in _FORBIDDEN_KEYWORDS:
            raise create_error(token)
        if escaped := token["escaped"]:
            return " e_" + re.sub(r"[^A-Za-z\d]", lambda c: f"_{ord(c[0]):02x}", escaped) + "_ "
        return " " if token["comment"] else token[0]

    sanitised = _TOKEN.sub(rewrite_token, verilog)
    if match := _DPI_KEYWORD.search(sanitised):
        raise create_error(match)
    return sanitised
