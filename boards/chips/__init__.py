"""The registry of chip families. Each is a package that has the name of its ``Chip.family``."""

from patchwire.boards.chips.ecp5.chip import Ecp5
from patchwire.boards.chips.gowin.chip import Gowin
from patchwire.boards.chips.ice40.chip import Ice40

from .base import Chip

FAMILIES: dict[str, type[Chip]] = {family.family: family for family in (Ecp5, Ice40, Gowin)}
