"""Electrostatic analytical placement, which minimises wirelength under a density penalty.

The method is that of ePlace (Lu and others, 2015). LUT4s, flip-flops and the tiles of multi-cluster
macros each have a density field, in which unconnected filler cells occupy the unused area.
"""

import numpy as np
from numba import njit
from scipy import fft, ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from .clusters import FLIP_FLOP, LUT, SLOTS_PER_TILE, PackedNetlist
from .demand import estimate_routing_demand
from .die import Die
from .timing import compute_criticality, compute_path_delays
from .timing_graph import TimingGraph

_TARGET_DENSITIES = (0.65, 0.75, 0.85)  # of each field, unless the design needs more
_INITIAL_DENSITY_WEIGHT, _DENSITY_WEIGHT_GROWTH, _MAX_STEPS = 4e-3, 1.009, 1200
_MOMENTUM = 0.9
_MAX_OVERFLOW = 0.08  # the fraction of a field's charge that may exceed its target density
_TIMING_UPDATE_INTERVAL = 8  # steps between updates of timing weights and block sites
_CRITICALITY_TEMPERATURE_NS, _TIMING_WEIGHT, _MAX_TIMING_WEIGHT, _TIMING_WEIGHT_DECAY = (
    0.7,
    0.6,
    40.0,
    0.85,
)
# nextpnr easily routes this many wires through a tile, and fails at twice as many.
_TRACKS_PER_TILE = 70
_INFLATION_OVERFLOW, _INFLATION_INTERVAL, _MAX_INFLATION, _MAX_INFLATED_DENSITY = 0.3, 24, 3.0, 0.85
_BLOCK_CHARGE = 0.2
_SMOOTHING_SIGMA = 0.7  # tiles


class _DensityField:
    """The charges of one resource type, in tiles of area, and their density force."""

    def __init__(
        self, die: Die, charges: np.ndarray, target_density: float, rng: np.random.Generator
    ):
        self.clusters, self.logic, self.min_density = (
            np.flatnonzero(charges),
            die.logic,
            target_density,
        )
        self.base_charges, tiles = charges[self.clusters], np.argwhere(die.logic)
        filler_count = max(
            int(len(tiles) - self.base_charges.sum() / target_density), len(tiles) // 16
        )
        filler_tiles = rng.permutation(tiles)[:filler_count]
        self.fillers = filler_tiles + rng.uniform(-0.5, 0.5, (filler_count, 2))
        self.inflate_cells(np.zeros(len(charges)))
        x_frequencies, y_frequencies = (
            np.pi * np.arange(length) / length for length in die.logic.shape
        )
        eigenvalues = np.square(x_frequencies)[:, None] + np.square(y_frequencies)
        eigenvalues[0, 0] = np.inf
        self.response = np.exp(-0.5 * _SMOOTHING_SIGMA**2 * eigenvalues) / eigenvalues

    def inflate_cells(self, inflation: np.ndarray) -> None:
        """Enlarge each cluster by the fraction ``inflation``, up to the die's free area."""
        tile_count, extra_charges = self.logic.sum(), self.base_charges * inflation[self.clusters]
        free_area = max(_MAX_INFLATED_DENSITY * tile_count - self.base_charges.sum(), 0)
        scale = min(free_area / max(extra_charges.sum(), 1), 1)
        self.charges = self.base_charges + extra_charges * scale
        self.target_density = max(self.min_density, 1.04 * self.charges.sum() / tile_count)
        filler_area = self.target_density * tile_count - self.charges.sum()
        self.filler_charges = np.full(len(self.fillers), filler_area / len(self.fillers))
        self.blockages = self.target_density * ~self.logic

    def compute_density_force(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Move the fillers, and return each cluster's force and stiffness, and the overflow."""
        cell_density, fillers = np.zeros((2, *self.blockages.shape))
        _deposit_charges(positions[self.clusters], self.charges, cell_density)
        _deposit_charges(self.fillers, self.filler_charges, fillers)
        density = cell_density + fillers + self.blockages
        potential = fft.idctn(fft.dctn(density) * self.response)
        maps = np.stack(
            [*np.gradient(-potential), np.maximum(density, self.target_density)], axis=-1
        )
        samples = _sample_maps(self.fillers, maps)
        self.fillers += (0.8 * samples[:, :2] / samples[:, 2:]).clip(-2, 2)
        self.fillers = _clip_to_die(self.fillers, self.blockages.shape)
        samples = _sample_maps(positions[self.clusters], maps) * self.charges[:, None]
        excess_charge = np.maximum(cell_density - max(self.target_density, 1), 0).sum()
        overflow = excess_charge / max(self.charges.sum(), 1)
        return samples[:, :2], samples[:, 2], overflow


def place_globally(
    netlist: PackedNetlist, graph: TimingGraph, die: Die, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each cluster's column and row as real numbers, and each block's site index."""
    clusters = netlist.clusters
    macro, offset = clusters.macro, np.c_[clusters.offset, np.zeros(len(clusters.offset))]
    charges = [(clusters.layers & layer > 0) / SLOTS_PER_TILE for layer in (LUT, FLIP_FLOP)]
    charges.append((clusters.slot == 0).astype(float))
    fields = [
        _DensityField(die, *settings, rng)
        for settings in zip(charges, _TARGET_DENSITIES, strict=True)
    ]
    # A net's connections share tracks, so its length grows as the square root of its fanout.
    fanout = np.diff(graph.net_starts)
    wirelength_weights, timing_weights = np.repeat(fanout**-0.5, fanout), np.zeros(len(graph.sink))

    macro_count = macro.max() + 1
    origins = np.array(die.logic.shape) / 2 + rng.normal(size=(macro_count, 2))
    velocity, density_weight, sites = np.zeros((macro_count, 2)), _INITIAL_DENSITY_WEIGHT, {}
    inflation = np.zeros(len(macro))
    for step in range(_MAX_STEPS):
        positions = _clip_to_die(origins[macro] + offset, die.logic.shape)
        if step % _TIMING_UPDATE_INTERVAL == 0:
            delays_ns = compute_path_delays(graph, positions)
            criticality = compute_criticality(delays_ns, _CRITICALITY_TEMPERATURE_NS)
            target_weights = np.minimum(_TIMING_WEIGHT * criticality, _MAX_TIMING_WEIGHT)
            timing_weights += (1 - _TIMING_WEIGHT_DECAY) * (target_weights - timing_weights)
            for cell_type, blocks in netlist.blocks.items():
                distances = cdist(positions[blocks], die.blocks[cell_type].positions, "sqeuclidean")
                sites[cell_type] = linear_sum_assignment(distances)[1]
        force, stiffness = _compute_wirelength_force(
            graph, macro, positions, wirelength_weights + timing_weights
        )
        overflow = 0.0
        for field in fields:
            density_force, density_stiffness, field_overflow = field.compute_density_force(
                positions
            )
            force[field.clusters] += density_weight * density_force
            stiffness[field.clusters] += 1.5 * density_weight * density_stiffness[:, None]
            overflow = max(overflow, field_overflow)
        for cell_type, blocks in netlist.blocks.items():
            site_weight = _BLOCK_CHARGE * density_weight * (1 + 20 * density_weight)
            site_positions = die.blocks[cell_type].positions[sites[cell_type]]
            force[blocks] += site_weight * (site_positions - positions[blocks])
            stiffness[blocks] += site_weight
        if overflow < _INFLATION_OVERFLOW and step % _INFLATION_INTERVAL == 0:
            demand = ndimage.gaussian_filter(
                estimate_routing_demand(graph, positions, die.logic.shape), 2.5
            )
            excess = demand[tuple(positions.round().astype(int).T)] / _TRACKS_PER_TILE
            inflation = ((1 + inflation) * excess.clip(0.9, 1.3) - 1).clip(0, _MAX_INFLATION)
            for field in fields:
                field.inflate_cells(inflation)
        if overflow < _MAX_OVERFLOW and density_weight > 1:
            break
        for axis in (0, 1):
            total_force, total_stiffness = (
                np.bincount(macro, values[:, axis], macro_count) for values in (force, stiffness)
            )
            acceleration = 0.7 * total_force / (total_stiffness + 1e-9)
            velocity[:, axis] = _MOMENTUM * velocity[:, axis] + acceleration
        velocity = velocity.clip(-2, 2)
        origins = _clip_to_die(origins + velocity, die.logic.shape)
        density_weight *= _DENSITY_WEIGHT_GROWTH
    for cell_type, blocks in netlist.blocks.items():
        positions[blocks] = die.blocks[cell_type].positions[sites[cell_type]]
    return positions, sites


def _clip_to_die(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return positions.clip(0.5, np.array(shape) - 1.5)


@njit(cache=True, fastmath=True)
def _compute_wirelength_force(
    graph: TimingGraph, macro: np.ndarray, positions: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the negative gradient of the smoothed, weighted wirelength, and its stiffness."""
    force, stiffness = np.zeros(positions.shape), np.zeros(positions.shape)
    for connection, weight in enumerate(weights):
        source, sink = graph.source[connection], graph.sink[connection]
        if macro[source] != macro[sink]:
            for axis in range(2):
                distance = positions[sink, axis] - positions[source, axis]
                spring_constant = weight / np.sqrt(distance * distance + 2.0)
                force[source, axis] += spring_constant * distance
                force[sink, axis] -= spring_constant * distance
                stiffness[source, axis] += spring_constant
                stiffness[sink, axis] += spring_constant
    return force, stiffness


@njit(cache=True, inline="always")
def _get_bilinear_weights(x: float, y: float) -> tuple[tuple[int, int, float], ...]:
    """Return the four tiles around a point, each with its interpolation weight."""
    left, top = int(x), int(y)
    x_fraction, y_fraction = x - left, y - top
    return (
        (left, top, (1 - x_fraction) * (1 - y_fraction)),
        (left + 1, top, x_fraction * (1 - y_fraction)),
        (left, top + 1, (1 - x_fraction) * y_fraction),
        (left + 1, top + 1, x_fraction * y_fraction),
    )


@njit(cache=True, fastmath=True)
def _deposit_charges(positions: np.ndarray, charges: np.ndarray, density: np.ndarray) -> None:
    for point, charge in enumerate(charges):
        for x, y, weight in _get_bilinear_weights(positions[point, 0], positions[point, 1]):
            density[x, y] += weight * charge


@njit(cache=True, fastmath=True)
def _sample_maps(positions: np.ndarray, maps: np.ndarray) -> np.ndarray:
    values = np.zeros((len(positions), 3))
    for point in range(len(positions)):
        for x, y, weight in _get_bilinear_weights(positions[point, 0], positions[point, 1]):
            for layer in range(3):
                values[point, layer] += weight * maps[x, y, layer]
    return values
