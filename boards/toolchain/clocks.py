"""Selects the core's clock from the frequencies that a board's PLL can generate."""

from patchwire.boards.board import Board
from patchwire.boards.chips.base import PllSetting
from patchwire.errors import HardwareError, InputError


def list_pll_settings(board: Board) -> list[PllSetting]:
    """Return one setting for each frequency that the clock tree supports, in ascending order."""
    settings_by_hz: dict[int, PllSetting] = {}
    for setting in board.chip.enumerate_pll_settings(board.oscillator_mhz):
        if setting.mhz <= board.chip.clock_limits_mhz[""]:
            settings_by_hz.setdefault(round(setting.mhz * 1e6), setting)
    if not settings_by_hz:
        raise InputError(f"The PLL of {board.name} cannot work from {board.oscillator_mhz:g} MHz.")
    return [settings_by_hz[hz] for hz in sorted(settings_by_hz)]


def select_initial_clock(board: Board) -> PllSetting:
    """Return the setting to route with, before Fmax is known: the nearest to the link's clock."""
    return min(list_pll_settings(board), key=lambda setting: abs(setting.mhz - board.link_hz / 1e6))


def select_fastest_clock(board: Board, limit_mhz: float) -> PllSetting:
    settings = list_pll_settings(board)
    if limit_mhz < settings[0].mhz:
        raise HardwareError(
            f"The design reaches {limit_mhz:.1f} MHz, and the slowest clock of {board.name} "
            f"is {settings[0].mhz:.2f} MHz."
        )
    return [setting for setting in settings if setting.mhz <= limit_mhz][-1]


def select_requested_clock(board: Board, mhz: float) -> PllSetting:
    """Return the fastest setting that does not exceed ``mhz`` when rounded to two decimals."""
    min_mhz, max_mhz = list_pll_settings(board)[0].mhz, board.chip.clock_limits_mhz[""]
    if not mhz + 0.005 >= min_mhz:
        raise InputError(f"The clock of {board.name} is at least {min_mhz:.2f} MHz, not {mhz:g}.")
    if mhz > max_mhz:
        raise HardwareError(
            f"No design meets timing at {mhz:g} MHz: the clock tree of {board.name} "
            f"carries at most {max_mhz:g} MHz."
        )
    return select_fastest_clock(board, mhz + 0.005)
