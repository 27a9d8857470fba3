"""Images of a pipeline's filters and intermediate values, small enough to embed in a page."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import singledispatch
from itertools import pairwise

import numpy as np

from patchwire.model import stages
from patchwire.model.montage import convert_to_pil_image, make_montage
from patchwire.model.pipeline import Pipeline

type ColourMap = tuple[tuple[int, int, int], ...]

_MAX_FILTERS, _MAX_MAPS, _MAX_HEATMAP_SIDE = 256, 24, 1024

_SIGNED_COLOURS = (33, 102, 172), (255, 255, 255), (190, 45, 40)
_COUNT_COLOURS = (255, 255, 255), (90, 160, 200), (10, 40, 90)
_CODE_COLOURS = (20, 20, 40), (60, 80, 190), (30, 170, 140), (240, 210, 60), (230, 80, 60)
_GREY_COLOURS = (0, 0, 0), (255, 255, 255)


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    image_uris: list[str]
    width: int  # of each image on the page, in CSS pixels


def encode_data_uri(image: np.ndarray) -> str:
    convert_to_pil_image(image).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def render_counts(counts: np.ndarray) -> np.ndarray:
    max_level = float(counts.max()) ** 0.3
    return _apply_colour_map(counts.astype(np.float32) ** 0.3, 0, max_level, _COUNT_COLOURS)


def create_filter_figures(pipeline: Pipeline) -> Iterator[Figure]:
    """Show each matrix that the stage after a window has, if it has a column for each tap."""
    for window, stage in pairwise(pipeline.features.stages):
        if isinstance(window, stages.Window):
            for value in vars(stage).values():
                if isinstance(value, np.ndarray) and value.shape[1:] == (window.taps,):
                    yield _create_filter_figure(window, value)


def create_stage_figures(pipeline: Pipeline, image: np.ndarray) -> Iterator[Figure]:
    """Show the output of each stage before the classifier, for one image."""
    features = pipeline.features
    for stage, batch in zip(features.stages, features.trace_stages(image[None]), strict=True):
        spec = stage.output
        [values] = stages.convert_to_dense(batch, spec)
        if stage is features.pixels:
            images = [_render_levels(values, 0, spec.high)]
            width, legend = 84, "The quantised pixels."
        else:
            images, width, legend = _render_output(stage, values)
        caption = f"{spec.rows}×{spec.columns}×{spec.depth} values, {spec.low:,} to {spec.high:,}."
        image_uris = list(map(encode_data_uri, images))
        yield Figure(stage.name.capitalize(), f"{caption} {legend}", image_uris, width)


def _create_filter_figure(window: stages.Window, taps: np.ndarray) -> Figure:
    kernels = taps[:_MAX_FILTERS].astype(float).reshape(-1, *window.size, window.channels)
    if window.channels == 3:
        images = [_render_levels(kernel / (abs(kernel).max() or 1), -1, 1) for kernel in kernels]
        legend = "In colour, with grey for zero."
    else:
        images = [_render_signed(kernel[..., 0]) for kernel in kernels]
        legend = "Red is positive and blue negative."
    return Figure(
        f"{len(taps)} filters of {window.size[0]}×{window.size[1]}",
        f"Taps range from {taps.min():.3g} to {taps.max():.3g}, and "
        f"{np.mean(taps != 0):.0%} are not zero. {legend}",
        list(map(encode_data_uri, images)),
        84 if len(taps) <= 20 else 52,
    )


type _Rendering = tuple[list[np.ndarray], int, str]  # images, their CSS width, and a legend


@singledispatch
def _render_output(stage: stages.Stage, values: np.ndarray) -> _Rendering:
    """The default depends only on the shape of ``values``, so a new stage needs no overload."""
    if len(values) == 1:
        heatmap = _render_signed(values[0, :_MAX_HEATMAP_SIDE, :_MAX_HEATMAP_SIDE])
        return [heatmap], 512, "Red is positive and blue negative."
    maps, legend = _split_maps(values)
    width = 56 if len(maps) > 8 else 84
    return list(map(_render_signed, maps)), width, f"Each map has its own scale. {legend}"


@_render_output.register
def _render_windows(stage: stages.Window, values: np.ndarray) -> _Rendering:
    row_step, column_step = (-(-side // 9) for side in values.shape[:2])
    sample = values[row_step // 2 :: row_step, column_step // 2 :: column_step, : stage.taps]
    windows = sample.reshape(-1, *stage.size, stage.channels)
    if stage.output.low < 0:
        images = _render_signed(windows[..., 0])
    else:
        images = _render_levels(windows, 0, stage.output.high)
    return [make_montage(images, sample.shape[1], fill=170)], 200, "Some windows of the first map."


@_render_output.register
def _render_histograms(
    stage: stages.BlockHistogram | stages.Pyramid, values: np.ndarray
) -> _Rendering:
    counts = values[0, :_MAX_HEATMAP_SIDE, :_MAX_HEATMAP_SIDE].T
    legend = "A column for each bin, and a row for each map and block. Higher counts are darker."
    return [render_counts(counts)], 512, legend


@_render_output.register
def _render_codes(stage: stages.SignHash, values: np.ndarray) -> _Rendering:
    maps, legend = _split_maps(values)
    images = _apply_colour_map(maps, 0, stage.output.high, _CODE_COLOURS)
    return list(images), 84, f"A colour for each code. {legend}"


def _split_maps(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the first maps, and a legend if any are omitted."""
    legend = f"The first {_MAX_MAPS} maps." if values.shape[2] > _MAX_MAPS else ""
    return np.moveaxis(values[..., :_MAX_MAPS], 2, 0), legend


def _render_levels(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Scale ``low`` to 0 and ``high`` to 255, keeping the shape."""
    return _apply_colour_map(values, low, high, _GREY_COLOURS)[..., 0]


def _render_signed(values: np.ndarray) -> np.ndarray:
    magnitude = float(np.abs(values.astype(float)).max()) or 1
    return _apply_colour_map(values, -magnitude, magnitude, _SIGNED_COLOURS)


def _apply_colour_map(
    values: np.ndarray, low: float, high: float, colours: ColourMap
) -> np.ndarray:
    """Add an RGB axis, interpolating ``colours`` from ``low`` to ``high``."""
    stops = np.linspace(low, high if high > low else low + 1, len(colours))
    planes = [np.interp(values, stops, levels) for levels in zip(*colours, strict=True)]
    return np.stack(planes, axis=-1).round().astype(np.uint8)
