"""Vendor-neutral descriptions of a chip's resources."""

from dataclasses import dataclass
from math import inf

RESOURCE_NAMES = {
    "luts": "LUT4s",
    "ffs": "flip-flops",
    "brams": "block RAMs",
    "dsps": "DSP blocks",
    "bulk_rams": "single-port RAM blocks",
}


@dataclass(frozen=True)
class Resources:
    luts: float = 0
    ffs: float = 0
    brams: float = 0
    dsps: float = 0
    bulk_rams: float = 0  # SPRAM blocks

    def __add__(self, other: Resources) -> Resources:
        # Unrolled, as a plan search performs millions of additions.
        return Resources(
            self.luts + other.luts,
            self.ffs + other.ffs,
            self.brams + other.brams,
            self.dsps + other.dsps,
            self.bulk_rams + other.bulk_rams,
        )

    def __mul__(self, count: float) -> Resources:
        return Resources(*(amount * count for amount in vars(self).values()))

    def counts(self) -> dict[str, int]:
        return {name: round(amount) for name, amount in vars(self).items()}


@dataclass(frozen=True)
class Fabric:
    """The building blocks of one chip family. The defaults describe a typical LUT4 chip."""

    # The (depth, width) settings of one block RAM with a read and a write port, shallowest first.
    ram_shapes: tuple[tuple[int, int], ...] = (
        (512, 36),
        (1024, 18),
        (2048, 9),
        (4096, 4),
        (8192, 2),
        (16384, 1),
    )
    ram_output_register: bool = True  # whether a block RAM has a built-in output register
    lut_ram: bool = True
    # The (depth, width) of a large single-port RAM, which a bitstream cannot initialise.
    spram_shape: tuple[int, int] | None = None
    multiplier_bits: int = 18  # the widest signed operand
    multipliers_per_dsp: int = 1
    # An adder's LUT4s as nextpnr counts them: per bit, and for the ends of its carry chain.
    adder_luts: tuple[float, float] = (1.0, 1.5)
    shared_cells: bool = False  # whether a flip-flop without input logic also occupies a LUT4


@dataclass(frozen=True)
class Budget:
    """The resources that a design may use, and the fabric that provides them."""

    fabric: Fabric
    available: Resources
    # The largest cluster that routes at full density; see congestion.py.
    max_dense_luts: float = inf

    def compute_utilisation(self, required: Resources) -> dict[str, float]:
        """Return the fraction of each available resource that ``required`` uses."""
        available = vars(self.available)
        return {name: count / max(available[name], 0.01) for name, count in vars(required).items()}

    def can_fit(self, required: Resources) -> bool:
        return max(self.compute_utilisation(required).values()) <= 1
