"""Designs that fit by their resource counts, but do not place or route."""

from itertools import pairwise

import numpy as np
import pytest

from patchwire.boards.build import build, plan_for
from patchwire.boards.catalog import find_board
from patchwire.boards.device import CoreDevice, CoreSpec, ScannerDevice, ScannerSpec
from patchwire.boards.toolchain.nextpnr import CongestionError, create_congestion_error
from patchwire.hw.units.base import Architecture
from patchwire.model import load_model
from patchwire.model.model import Model
from patchwire.model.scanning import Search
from support import factories
from support.detector_factories import create_pcanet_detector


@pytest.fixture
def model():
    rng = np.random.default_rng(0)
    filtered = factories.append_filters(
        factories.create_pixel_pipeline((12, 12, 1), 6), rng, 4, (7, 7)
    )
    pipeline = factories.append_classifier(
        factories.append_histogram(filtered, 4, (4, 4), (4, 4)), rng, 2
    )
    return Model(pipeline, ("a", "b"))


@pytest.fixture
def inject_failures(monkeypatch):
    """Make the first builds raise the given errors, and return the list of devices tried."""

    def inject_errors(*errors):
        devices, remaining_errors = [], list(errors)

        def mock_build_device(model, board, output_directory, device, *options):
            devices.append(device)
            if remaining_errors:
                raise remaining_errors.pop(0)
            return device

        monkeypatch.setattr("patchwire.boards.build._build_device", mock_build_device)
        return devices

    return inject_errors


def test_adder_graph_that_routes_only_on_a_larger_chip_is_not_planned(cli):
    pipeline = load_model("mnist-sparse").pipeline
    architectures = {
        board: {unit.architecture for unit in plan_for(pipeline, board).unit_summaries}
        for board in ("ulx3s-25f", "ulx3s-85f")
    }
    assert Architecture.ADDER_GRAPH in architectures["ulx3s-85f"] - architectures["ulx3s-25f"]
    assert cli("plan", "mnist-sparse", "--board", "ulx3s-85f", "--json").json["routing_luts"] > 0


def test_congestion_is_followed_by_a_smaller_design_and_a_warning(
    model, inject_failures, tmp_path, caplog
):
    devices = inject_failures(create_congestion_error("ulx3s-12f"))
    result = build(model, "ulx3s-12f", tmp_path)
    first, second = devices
    assert result is second and second.resources.luts <= 0.8 * first.resources.luts
    assert f"{second.cycles_per_image:,} cycles per image and not 144" in caplog.text


@pytest.mark.parametrize("resource", ["luts", "dsps"])
def test_overflow_lowers_the_resource_that_overflowed(resource, inject_failures, tmp_path):
    devices = inject_failures(CongestionError("Too many cells.", resource))
    build(load_model("mnist-sparse"), "ulx3s-85f", tmp_path)
    first, second = (getattr(device.resources, resource) for device in devices)
    assert second < first


@pytest.mark.parametrize(("lanes", "hint"), [(1, "smaller filters"), (2, "fewer lanes than 2")])
def test_replanning_is_bounded_and_ends_with_an_applicable_hint(
    lanes, hint, model, inject_failures, tmp_path
):
    devices = inject_failures(*[create_congestion_error("ulx3s-25f")] * 100)
    with pytest.raises(CongestionError, match=f"(?s)too congested.*{hint}") as raised:
        build(model, "ulx3s-25f", tmp_path, lanes)
    assert ("lanes" in str(raised.value)) == (lanes > 1)
    assert len(devices) <= 4
    assert all(second.resources.luts < first.resources.luts for first, second in pairwise(devices))


def test_scanner_is_planned_again(inject_failures, tmp_path, caplog):
    detector = load_model("mnist-detector")
    search = Search.of((60, 80), detector.pipeline.input_spec.shape)
    devices = inject_failures(create_congestion_error("ulx3s-85f"))
    build(detector, "ulx3s-85f", tmp_path, "max", spec=ScannerSpec(search))
    first, second = devices
    assert second.resources.luts < first.resources.luts and "cycles per frame" in caplog.text


def test_build_selects_the_device_by_task_unless_given_a_spec(inject_failures, tmp_path):
    detector = create_pcanet_detector((9, 10, 1))
    inject_failures()
    scanner = build(detector, "ulx3s-85f", tmp_path)
    assert isinstance(scanner, ScannerDevice) and scanner.search.frame == (240, 320)
    assert build(detector, "ulx3s-85f", tmp_path, spec=CoreSpec()).spec == CoreSpec()
    assert build(detector, "ulx3s-85f", tmp_path, features=True).spec == CoreSpec(features=True)


def test_link_estimate_counts_each_bank_of_the_image_buffer():
    board = find_board("icebreaker")
    one_bank, three_banks = (
        CoreDevice(plan_for(factories.create_pixel_pipeline(shape, 5), board)).resources
        for shape in ((8, 20, 3), (32, 20, 3))
    )
    assert three_banks.brams == one_bank.brams + 2
    assert three_banks.luts > one_bank.luts + 2 * 15
