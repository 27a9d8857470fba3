"""Finds the inputs on which a LUT depends."""

from functools import cache

CONSTANT_COUNT = 2  # Variables 0 and 1 are the constants.


@cache
def reduce_table(table: int, variables: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """Return the variables that the function depends on, and its table over those.

    ``variables`` has an entry for each input: 0 or 1 for a constant, or else a variable's number.
    """

    def tabulate_rows(support: list[int]) -> list[int]:
        rows = []
        for row in range(1 << len(support)):
            values = {1: 1} | {variable: row >> bit & 1 for bit, variable in enumerate(support)}
            address = sum(values.get(variable, 0) << bit for bit, variable in enumerate(variables))
            rows.append(table >> address & 1)
        return rows

    candidates = sorted(set(variables) - {0, 1})
    rows = tabulate_rows(candidates)
    support = [
        variable
        for bit, variable in enumerate(candidates)
        if any(value != rows[row ^ 1 << bit] for row, value in enumerate(rows))
    ]
    return tuple(support), sum(value << row for row, value in enumerate(tabulate_rows(support)))
