"""Sparse coding's settings, and the sequences in which they shrink to fit a board."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self, override

from msgspec import Meta

from patchwire.model.recipe import Recipe, Settings


@dataclass(frozen=True, kw_only=True)
class SparseRecipe(Recipe):
    method = "sparse"
    size_keys = frozenset({"n_bases", "keep", "regions", "weight_bits"})

    encoding: Literal["filter", "lasso"] = "filter"
    patch_size: Annotated[int, Meta(ge=2, le=31)] = 13
    n_bases: Annotated[int, Meta(ge=1, le=1024)] = 169
    keep: Annotated[int, Meta(ge=1, le=1024)] = 1024
    penalty: Annotated[float, Meta(ge=0.001, le=100)] = 0.5
    stride: Annotated[int, Meta(ge=1, le=31)] = 1
    padding: Literal["same"] | Annotated[int, Meta(ge=0, le=15)] = "same"
    average: bool = False
    regions: Annotated[int, Meta(ge=1, le=64)] = 3
    tap_bits: Annotated[int, Meta(ge=2, le=12)] = 3
    taps: Annotated[int, Meta(ge=2, le=4096)] = 4096

    @override
    def iterate_smaller_classifiers(self) -> Iterator[Self]:
        steps: list[Settings] = [{"weight_bits": 6}]
        steps += [{"keep": basis_count} for basis_count in (128, 96, 64, 48, 32, 24, 16)]
        return self._apply_limits(
            *steps, {"weight_bits": 4}, {"keep": 8}, {"regions": 2}, {"keep": 4}
        )

    @override
    def get_size_sequences(self) -> list[Iterator[Self]]:
        three_bits = self.override_defaults(weight_bits=min(self.weight_bits, 3))
        steps = [{"keep": basis_count} for basis_count in (128, 64, 32, 16)]
        return [
            self.iterate_smaller_classifiers(),
            three_bits._apply_limits(*steps, {"weight_bits": 1}, {"keep": 8}, {"regions": 2}),
        ]

    @override
    def iterate_cheaper_filters(self) -> Iterator[Self]:
        return self._apply_limits(
            {"tap_bits": 2, "taps": 24, "map_bits": 5},
            {"taps": 12, "pixel_bits": 4},
            {"taps": 8, "pixel_bits": 3, "map_bits": 4},
        )
