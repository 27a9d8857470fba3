"""Each unit alone, on a four-state simulator, with worst-case and random inputs."""

from dataclasses import replace

import numpy as np
import pytest

from patchwire.hw.chain import Chain
from patchwire.hw.resources import Fabric
from patchwire.hw.stream_format import StreamFormat
from patchwire.hw.units.argmax import ArgmaxUnit, RunningArgmaxUnit
from patchwire.hw.units.classifier import LookupUnit, MacClassifierUnit
from patchwire.hw.units.extrema import ExtremaUnit
from patchwire.hw.units.filter_bank import AdderGraphUnit, MacBankUnit
from patchwire.hw.units.histogram import HistogramUnit
from patchwire.hw.units.pyramid import PyramidUnit
from patchwire.hw.units.replay import ReplayUnit
from patchwire.hw.units.rescale import RescaleUnit
from patchwire.hw.units.sign_bank import SignGraphUnit, SignNetworkUnit
from patchwire.hw.units.sign_hash import SignHashUnit
from patchwire.hw.units.weight_store import Storage
from patchwire.hw.units.window import WindowUnit
from patchwire.hw.verilog import to_verilog
from patchwire.model.stages import (
    BlockHistogram,
    ExtremaPool,
    FilterBank,
    Linear,
    Pyramid,
    Rescale,
    SignHash,
    TensorSpec,
    Window,
    convert_to_dense,
)
from patchwire.model.stages.linear import get_weight_range
from patchwire.sim.harness import run_bench

FABRIC = Fabric()


def create_inputs(spec, extra_inputs=()):
    """Return constant tensors of the range limits and zero, then uniform and binary noise."""
    rng = np.random.default_rng(0)
    constants = [np.full(spec.shape, value) for value in (spec.high, spec.low, 0, spec.high)]
    noise = rng.integers(spec.low, spec.high + 1, (2, *spec.shape))
    return np.stack(
        [*constants, *noise, rng.choice([spec.low, spec.high], spec.shape), *extra_inputs]
    )


def encode_payloads(stream_format, tensors):
    """Padding lanes get the tensor's last value, which serves as an arbitrary one."""
    bits = stream_format.spec.bits
    images = tensors.reshape(len(tensors), -1)[:, stream_format.get_flat_indices()].tolist()
    return [
        sum(value % 2**bits << index * bits for index, value in enumerate(beat))
        | (beat_index == stream_format.beats - 1) << stream_format.beat_bits
        for image in images
        for beat_index, beat in enumerate(image)
    ]


def compute_expected_beats(units, tensors):
    output_format, image_count = units[-1].output_format, len(tensors)
    for unit in units:
        tensors = unit.compute(tensors)
    values = convert_to_dense(tensors, output_format.spec).reshape(image_count, -1)
    indices = output_format.get_flat_indices()
    beats = np.where(indices >= 0, values[:, indices], None)
    return beats.reshape(-1, output_format.values_per_beat).tolist()


def run_unit_bench(*units, extra_inputs=(), reference_units=None):
    input_format, value_shape = units[0].input_format, units[-1].output_format.value_shape
    inputs = create_inputs(input_format.spec, extra_inputs)
    case = {
        "input_payloads": encode_payloads(input_format, inputs),
        "expected_beats": compute_expected_beats(reference_units or units, inputs),
        "value_bits": value_shape.width,
        "is_signed": value_shape.signed,
    }
    verilog = to_verilog(Chain(units), "chain")
    run_bench(
        verilog, "chain", "patchwire.sim.benches.units", case, simulator="icarus", test_count=2
    )


def create_unit(unit_type, stage, *settings, lanes=(1, 1), interval=1):
    return unit_type(
        StreamFormat.from_spec(stage.input_spec, lanes, interval), FABRIC, stage, *settings
    )


def create_extreme_weights(feature_count, bits, class_count=4):
    """Class 0 has the minimum weight for every feature, and classes 1 and 2 the maximum."""
    values = get_weight_range(bits)
    weights = np.random.default_rng(1).choice(values, (feature_count, class_count))
    weights[:, :3] = values[0], values[-1], values[-1]
    return weights


@pytest.mark.parametrize("nearest", [False, True])
def test_rescale_matches_model(nearest):
    spec = TensorSpec(1, 128, 2, -70, 57)
    every_value = np.arange(-70, 58).repeat(2).reshape(spec.shape)
    run_unit_bench(
        create_unit(RescaleUnit, Rescale(spec, (0, 3), -6, 5, nearest)), extra_inputs=[every_value]
    )


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding", "lanes"),
    [
        ((4, 19, 1), (3, 5), (1, 1), (1, 2), (1, 1)),
        ((7, 8, 3), (7, 2), (2, 3), (0, 0), (1, 1)),
        ((6, 8, 2), (5, 3), (1, 2), (2, 1), (2, 8)),
    ],
    ids=["wide", "as tall as the image", "lanes"],
)
def test_window_matches_model(shape, size, stride, padding, lanes):
    window = Window(TensorSpec(*shape, -4, 3), size, stride, padding, channels=shape[2])
    run_unit_bench(create_unit(WindowUnit, window, lanes=lanes))


@pytest.mark.parametrize(
    ("unit_type", "resource_limit", "interval"),
    [(AdderGraphUnit, 1e9, 1), (MacBankUnit, 0, 4), (MacBankUnit, 8, 3)],
)
def test_filter_bank_matches_model_at_its_range_limits(unit_type, resource_limit, interval):
    weights = np.random.default_rng(2).integers(-8, 8, (4, 9))
    bank = FilterBank(TensorSpec(1, 4, 9, -16, 15), weights)
    worst_cases = [np.where(sign * weights > 0, 15, -16)[None] for sign in (1, -1)]
    responses = bank.compute(np.stack(worst_cases))
    assert (responses.min(), responses.max()) == (bank.output.low, bank.output.high)
    run_unit_bench(
        create_unit(unit_type, bank, resource_limit, interval=interval), extra_inputs=worst_cases
    )


def test_replay_computes_one_filter_group_per_pass():
    bank = FilterBank(TensorSpec(2, 3, 4, 0, 15), np.random.default_rng(3).integers(-3, 4, (6, 4)))
    replay = ReplayUnit(StreamFormat.from_spec(bank.input_spec), FABRIC, 3)
    run_unit_bench(replay, MacBankUnit(replay.output_format, FABRIC, bank, 0))


def test_sign_hash_matches_model():
    run_unit_bench(create_unit(SignHashUnit, SignHash(TensorSpec(2, 5, 6, -2, 2), 3)))


@pytest.mark.parametrize("unit_type", [SignGraphUnit, SignNetworkUnit])
@pytest.mark.parametrize("low", [0, -4])
def test_fused_hash_distinguishes_zero_from_positive(unit_type, low):
    weights = np.array([[1, -1, 0], [2, 1, 0], [-1, 0, -3], [0, 0, 0], [0, 4, 0], [3, -1, -2]])
    bank = FilterBank(TensorSpec(2, 9, 6, low, 3), weights)
    run_unit_bench(create_unit(unit_type, bank, SignHash(bank.output, 3), 1e9))


def test_histogram_counts_repeated_bins_in_overlapping_blocks():
    spec = TensorSpec(6, 7, 2, 0, 7)
    # A bin recurs at every distance at which its update can still be in the pipeline.
    periodic_codes = [np.resize(np.arange(period).repeat(2), spec.shape) for period in range(2, 9)]
    run_unit_bench(
        create_unit(HistogramUnit, BlockHistogram(spec, (4, 3), (2, 2))),
        extra_inputs=periodic_codes,
    )


def test_pyramid_matches_model():
    histogram = BlockHistogram(TensorSpec(8, 8, 2, 0, 3), (3, 3), (2, 2))
    run_unit_bench(create_unit(PyramidUnit, Pyramid.from_histogram(histogram, (4, 2, 1))))


@pytest.mark.parametrize("lanes", [(1, 1), (1, 4), (2, 8)])
def test_extrema_of_regions_that_do_not_divide_the_map(lanes):
    spec = TensorSpec(10, 8, 2, -9, 6)
    negative = np.random.default_rng(4).integers(-9, 0, spec.shape)
    run_unit_bench(
        create_unit(ExtremaUnit, ExtremaPool(spec, (3, 3)), lanes=lanes), extra_inputs=[negative]
    )


@pytest.mark.parametrize(("bits", "lanes"), [(3, (1, 1)), (1, (3, 6))])
def test_look_ups_and_argmax_do_not_overflow(bits, lanes):
    histogram = BlockHistogram(TensorSpec(6, 6, 2, 0, 3), (4, 3), (2, 2))
    linear = Linear(histogram.output, create_extreme_weights(histogram.output.size, bits), bits)
    unit = create_unit(LookupUnit, histogram, linear, Storage(), lanes=lanes)
    run_unit_bench(unit, ArgmaxUnit(unit.output_format, FABRIC))


@pytest.mark.parametrize(("bits", "dsps", "interval"), [(4, 0, 1), (4, 8, 5), (1, 0, 2)])
def test_mac_classifier_and_argmax_do_not_overflow(bits, dsps, interval):
    spec = TensorSpec(2, 2, 7, -16, 15)
    linear = Linear(spec, create_extreme_weights(spec.size, bits), bits)
    linear = replace(linear, bias=np.array([1, -1, -1, 0]) * linear.largest_sum)
    unit = create_unit(MacClassifierUnit, linear, Storage(), dsps, interval=interval)
    run_unit_bench(unit, ArgmaxUnit(unit.output_format, FABRIC))


@pytest.mark.parametrize(("bits", "class_count", "interval"), [(3, 19, 7), (1, 5, 8)])
def test_look_ups_folded_over_classes_do_not_overflow(bits, class_count, interval):
    histogram = BlockHistogram(TensorSpec(5, 5, 2, 0, 3), (3, 2), (2, 2))
    weights = create_extreme_weights(histogram.output.size, bits, class_count)
    linear = Linear(histogram.output, weights, bits)
    unit = create_unit(LookupUnit, histogram, linear, Storage(), True, interval=interval)
    assert unit.class_lanes == -(-class_count // interval)
    run_unit_bench(unit, RunningArgmaxUnit(unit.output_format, FABRIC))


@pytest.mark.parametrize(("bits", "dsps", "interval"), [(4, 8, 14), (1, 0, 70)])
def test_mac_classifier_folded_over_classes_does_not_overflow(bits, dsps, interval):
    spec = TensorSpec(2, 2, 5, -16, 15)
    linear = Linear(spec, create_extreme_weights(spec.size, bits, 17), bits)
    linear = replace(linear, bias=np.resize([1, -1, -1, 0], 17) * linear.largest_sum)
    unit = create_unit(MacClassifierUnit, linear, Storage(), dsps, True, interval=interval)
    run_unit_bench(unit, RunningArgmaxUnit(unit.output_format, FABRIC))


def test_running_argmax_breaks_ties_by_lowest_index():
    unit = RunningArgmaxUnit(
        StreamFormat.from_spec(TensorSpec(1, 5, 1, -4, 3), initiation_interval=2), FABRIC
    )
    scores = np.array([-2, -4, 3, 3, 1]).reshape(1, 1, 5, 1)
    assert unit.compute(scores)[0, 0, :, 0].tolist() == [0, 0, 2, 2, 2]
    run_unit_bench(unit, extra_inputs=scores)


def test_bench_detects_one_wrong_tap():
    spec, weights = TensorSpec(1, 4, 3, 0, 7), np.array([[1, -2, 1]])
    faulty_unit, correct_unit = (
        create_unit(AdderGraphUnit, FilterBank(spec, weights + np.array([0, 0, error])), 1e9)
        for error in (1, 0)
    )
    with pytest.raises(AssertionError, match=r"beat \d+ is .*, expected"):
        run_unit_bench(faulty_unit, reference_units=[correct_unit])
