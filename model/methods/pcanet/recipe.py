"""PCANet's settings, and the sequences in which they shrink to fit a board."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self, override

from msgspec import Meta

from patchwire.errors import InputError
from patchwire.model.recipe import Recipe, Settings, limit_value

type _PerStage[T] = Annotated[tuple[T, ...], Meta(min_length=1, max_length=2)]
type _Pair[T] = Annotated[tuple[T, ...], Meta(min_length=2, max_length=2)]

_PER_STAGE_KEYS = (
    "n_filters",
    "candidates",
    "patch_sizes",
    "strides",
    "padding",
    "tap_bits",
    "taps",
)


@dataclass(frozen=True, kw_only=True)
class PCANetRecipe(Recipe):
    method = "pcanet"
    size_keys = frozenset(
        {"n_filters", "blocks", "block_size", "overlap", "pyramid", "weight_bits"}
    )
    implied_settings: ClassVar[Mapping[str, Settings]] = {"blocks": {"block_size": "auto"}}

    n_filters: _PerStage[Annotated[int, Meta(ge=1, le=256)]] = (8, 8)
    candidates: _PerStage[Annotated[int, Meta(ge=0, le=256)]] = (0,)
    patch_sizes: _PerStage[Annotated[int, Meta(ge=2, le=31)]] = (5,)
    strides: _PerStage[Annotated[int, Meta(ge=1, le=31)]] = (1,)
    padding: Literal["same"] | _PerStage[Annotated[int, Meta(ge=0, le=15)]] = "same"
    tap_bits: _PerStage[Annotated[int, Meta(ge=2, le=12)]] = (4,)
    taps: _PerStage[Annotated[int, Meta(ge=2, le=4096)]] = (4096,)
    blocks: Annotated[int, Meta(ge=1, le=1024)] = 4
    block_size: Literal["auto"] | _Pair[Annotated[int, Meta(ge=1, le=1024)]] = "auto"
    overlap: Annotated[float, Meta(ge=0, le=0.95)] = 0.0
    pyramid: Annotated[tuple[Annotated[int, Meta(ge=1, le=32)], ...], Meta(max_length=6)] = ()

    def get_stage_values(self, key: str) -> tuple[int, ...]:
        """Return a setting's value for each stage. ``n_filters`` determines the stage count."""
        values, stage_count = getattr(self, key), len(self.n_filters)
        if len(values) > stage_count and key in self.fixed:
            raise InputError(f"The setting {key} has two values, but n_filters has one stage.")
        return (values * stage_count)[:stage_count]

    @override
    def iterate_smaller_classifiers(self) -> Iterator[Self]:
        steps: list[Settings] = [{"overlap": 0.5 if self.pyramid else 0.0}, {"weight_bits": 3}]
        steps += [{"n_filters": (map_count, 8)} for map_count in (32, 24, 16, 12, 8, 6, 4)]
        steps += [{"blocks": 4}, {"n_filters": (4, 7)}, {"n_filters": (4, 6)}, {"weight_bits": 2}]
        steps += [{"blocks": 3}, {"n_filters": (3, 6)}, {"n_filters": (2, 6)}, {"blocks": 2}]
        return self._apply_limits(*steps, {"n_filters": (2, 5)}, {"n_filters": (1, 4)})

    @override
    def get_size_sequences(self) -> list[Iterator[Self]]:
        base = self.override_defaults(overlap=min(self.overlap, 0.5 if self.pyramid else 0.0))
        fewer_bits = [{"weight_bits": bits} for bits in (3, 2, 1)]
        fewer_bins = base.override_defaults(n_filters=limit_value(base.n_filters, (32, 6)))
        two_bits = base.override_defaults(weight_bits=min(base.weight_bits, 2))
        one_stage = base._remove_second_stage()
        more_blocks = one_stage.override_defaults(
            n_filters=limit_value(one_stage.n_filters, (32, 6))
        )
        if self.block_size == "auto" and not self.pyramid:
            more_blocks = more_blocks.override_defaults(blocks=self.blocks * 3 // 2)
        return [
            self.iterate_smaller_classifiers(),
            one_stage._apply_limits(*fewer_bits),
            more_blocks._apply_limits(
                *fewer_bits[:2],
                {"blocks": 4},
                {"blocks": 3},
                {"weight_bits": 1},
                {"n_filters": 5},
                {"blocks": 2},
                {"n_filters": 4},
            ),
            fewer_bins._apply_limits(
                *({"n_filters": (map_count, 6)} for map_count in (16, 8, 4, 2))
            ),
            two_bits._apply_limits({"n_filters": (16, 8)}, {"n_filters": 8}, {"weight_bits": 1}),
        ]

    def _remove_second_stage(self) -> Self:
        """Keep the last stage's filter count. No change if the user set values for both stages."""
        pairs = {key: value for key in _PER_STAGE_KEYS if len(value := getattr(self, key)) == 2}
        if self.fixed & pairs.keys():
            return self
        first_values = {key: value[:1] for key, value in pairs.items()}
        return self.override_defaults(**first_values | {"n_filters": self.n_filters[-1:]})

    @override
    def iterate_cheaper_filters(self) -> Iterator[Self]:
        return self._apply_limits(
            {"tap_bits": 3, "taps": 32, "pixel_bits": 6, "map_bits": 5},
            {"tap_bits": 2, "taps": 18, "pixel_bits": 5},
            {"taps": 12, "pixel_bits": 4, "map_bits": 4, "patch_sizes": 7},
            {"taps": 6, "map_bits": 3, "patch_sizes": 5},
        )
