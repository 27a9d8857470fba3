import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from patchwire.boards.build_directory import Build
from patchwire.build_files import DEVICE, MANIFEST, MODEL
from patchwire.cli.main import run_command_line
from patchwire.errors import HardwareError
from patchwire.hw.scanner.reference import find_frame_mismatch
from patchwire.model import load_data, save_model
from patchwire.model.model_file import serialise_model
from patchwire.model.scanning.boxes import compute_iou
from patchwire.sim.connect import connect
from support.detector_factories import create_pcanet_detector


@pytest.fixture(scope="module")
def digits():
    """An image of each digit, by class name."""
    data = load_data("mnist-5k").training(100)
    return {
        data.classes[label]: Image.fromarray(image[..., 0])
        for image, label in zip(data.images[::-1], data.labels[::-1], strict=True)
    }


@pytest.fixture
def scan(cli, tmp_path):
    def scan_image(image, *options, model="mnist-detector"):
        image.save(tmp_path / "frame.png")
        return cli("scan", model, tmp_path / "frame.png", "--json", *options)

    return scan_image


DIGIT_BOXES = {"0": (-5, 100, 28), "3": (60, 30, 84), "7": (170, 120, 50), "4": (284, 203, 40)}


@pytest.fixture(scope="module")
def frame(digits):
    """Two of the boxes extend past the edges."""
    image = Image.new("L", (320, 240))
    for name, (x, y, side) in DIGIT_BOXES.items():
        image.paste(digits[name].resize((side, side)), (x, y))
    return image


def apply_uneven_lighting(image):
    light = np.linspace(90, 200, image.width) * (1 - 0.7 * np.asarray(image) / 255)
    return Image.fromarray(light.astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize("transform", [lambda image: image, ImageOps.invert, apply_uneven_lighting])
def test_digits_are_detected_at_any_position_and_polarity(scan, frame, transform):
    detections = scan(transform(frame)).json["detections"]
    assert sorted(item["label"] for item in detections) == sorted(DIGIT_BOXES)
    for item in detections:
        x, y, width, height = item["box"]
        assert min(x, y) >= 0 and x + width <= 320 and y + height <= 240
        assert (
            compute_iou(np.array(item["box"]), np.array(DIGIT_BOXES[item["label"]])[[0, 1, 2, 2]])
            > 0.5
        )


@pytest.mark.parametrize("size", [(320, 240), (1, 1), (500, 3)])
@pytest.mark.parametrize("grey", [0, 128, 255])
def test_blank_frame_has_no_detections(scan, size, grey):
    result = scan(Image.new("L", size, grey))
    assert (result.status, result.json["detections"]) == (0, [])


def test_frame_smaller_than_the_window_is_scanned(scan, digits):
    [detections] = scan(digits["3"].crop((4, 3, 25, 26))).json["detections"]
    assert detections["label"] == "3" and detections["box"] == [0, 0, 21, 23]


def test_output_image_has_boxes_and_replaces_no_user_file(scan, frame, cli, tmp_path):
    for _ in range(2):
        assert scan(frame, "-o", tmp_path / "boxes.png").status == 0
    pixels = np.asarray(Image.open(tmp_path / "boxes.png")).astype(int)
    is_coloured = np.ptp(pixels, axis=2) > 0
    assert is_coloured[50:240, 110:300].any() and not is_coloured[300:, 100:300].any()
    assert scan(frame, "-o", tmp_path / "frame.png").status == 2
    assert "4 found" in cli("scan", "mnist-detector", tmp_path / "frame.png").out


def test_options_change_the_search(scan, frame):
    def scan_labels(*options):
        return {item["label"] for item in scan(frame, *options).json["detections"]}

    assert scan_labels("--scales", "3,") == {"3"}
    assert scan_labels("--scales", 2, "--stride", 2) >= {"0", "4"}
    assert not scan_labels("--threshold", 10**6)


@pytest.mark.parametrize(
    "model, options, message",
    [
        ("mnist-pcanet-small", [], "--recipe detector"),
        ("mnist-detector", ["--scales", "big"], "--scales takes"),
        ("mnist-detector", ["--scales", "0.5"], "enlarge"),
        ("mnist-detector", ["--stride", 99], "stride"),
        ("mnist-detector", ["--port", "virtual"], "build directory"),
        ("mnist-detector", ["-o", "boxes.txt"], ".png"),
    ],
)
def test_invalid_scan_exits_with_status_2(scan, frame, model, options, message):
    result = scan(frame, *options, model=model)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    "model, options, status, message",
    [
        ("mnist-detector", ["--board", "icebreaker"], 1, "smaller --frame"),
        ("mnist-detector", ["--frame", "320"], 2, "320x240"),
        ("mnist-detector", ["--frame", "5000x40"], 2, "4,096"),
        ("mnist-detector", ["--lanes", 3], 2, "1, 2, 4"),
        ("mnist-detector", ["--features"], 2, "--window-classifier"),
        ("mnist-detector", ["--window-classifier", "--stride", 2], 2, "takes no"),
        ("mnist-pcanet-small", ["--frame", "64x48"], 2, "--recipe detector"),
    ],
)
def test_every_hardware_command_rejects_an_invalid_scanner(
    cli, tmp_path, model, options, status, message
):
    for command, *arguments in (
        ["plan"],
        ["sim", "mnist-5k"],
        ["build", "-o", tmp_path / "build"],
        ["verilog", "-o", tmp_path / "scanner.v"],
    ):
        result = cli(command, model, *arguments, "--board", "ulx3s-85f", *options)
        assert result.status == status and message in result.err


def test_plan_and_train_include_the_whole_scanner(cli, tmp_path):
    plan_summary = cli(
        "plan", "mnist-detector", "--board", "ulx3s-85f", "--scales", 5, "--json"
    ).json
    assert plan_summary["windows"] == 10_701 and plan_summary["cycles_per_image"] > 256 * 10_701
    options = ["--recipe", "detector", "--set", "frames=2", "--limit", 50, "-o", tmp_path / "m.npz"]
    result = cli("train", "mnist-5k", *options, "--set", "n_filters=2,5", "--board", "icebreaker")
    assert result.status == 1 and "smaller --frame" in result.err


@pytest.fixture(scope="module")
def scanner_build(tiny_build, tmp_path_factory):
    """A scanner for which every window is a hit. Its bitstream is another build's, to save time."""
    directory = tmp_path_factory.mktemp("scanner")

    def build_without_tools(model, board, output_directory, device, *options):
        shutil.copytree(tiny_build.directory, output_directory)
        (output_directory / MODEL).write_bytes(serialise_model(model))
        (output_directory / DEVICE).write_text(device.generate_bridge_verilog(board.primitives))
        fields = {
            name: getattr(device, name) for name in ("spec", "parameters", "cycles_per_image")
        }
        replace(tiny_build, directory=output_directory, **fields).write_manifest()
        return Build.open(output_directory)

    detector = replace(create_pcanet_detector((9, 10, 1)), threshold=-(10**9))
    save_model(detector, directory / MODEL)
    arguments = [
        "build",
        f"{directory}/{MODEL}",
        "-o",
        f"{directory}/build",
        "--board",
        "ulx3s-85f",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("patchwire.boards.build._build_device", build_without_tools)
        assert run_command_line([*arguments, "--frame=45x31", "--scales=3", "--stride=2"]) == 0
    return directory / "build"


def create_noise(width, height):
    return np.random.default_rng(1).integers(256, size=(height, width), dtype=np.uint8)


@pytest.mark.parametrize("size", [(45, 31), (7, 5), (200, 60)])
def test_virtual_board_equals_the_golden_model(scan, scanner_build, size):
    image = Image.fromarray(create_noise(*size))
    actual, expected = (
        scan(image, *port, model=scanner_build) for port in (["--port", "virtual"], [])
    )
    assert actual.json["detections"] == expected.json["detections"] != []
    assert actual.json["link_frames_per_s"] < actual.json["frames_per_s"]
    assert ("shrunk" in actual.err) == (size[0] > 45)
    assert all(
        x + w <= size[0] for x, _, w, _ in (item["box"] for item in actual.json["detections"])
    )
    if size == (45, 31):
        without_build = scan(image, "--scales", 3, "--stride", 2, model=scanner_build / MODEL)
        assert without_build.json["detections"] == actual.json["detections"]


def test_no_hit_is_lost_when_every_window_is_a_hit(scanner_build):
    frame = create_noise(45, 31)[..., None]
    with connect(Build.open(scanner_build), "virtual") as board:
        result = board.scan(frame)
        assert (
            len(result.hits)
            == len(board.plan.front_end.search)
            > 10 * board.plan.max_windows_in_flight
        )
        assert find_frame_mismatch(board.plan, frame, result) is None
        assert "should be" in find_frame_mismatch(board.plan, frame[::-1], result)
        assert "below the threshold" in find_frame_mismatch(
            board.plan, frame, replace(result, checksum=0)
        )
        [data] = board.run_images(frame[None])
        with pytest.raises(HardwareError, match="arrived"):
            board.plan.results.decode(data[board.plan.results.bits // 8 :])


def test_scan_rejects_settings_that_differ_from_the_build(
    scan, frame, scanner_build, tiny_build, tmp_path
):
    assert "fixed" in scan(frame, "--stride", 1, model=scanner_build).err
    assert (
        "only"
        in scan(frame, "--threshold", -(10**10), "--port", "virtual", model=scanner_build).err
    )
    assert "single images" in scan(frame, model=tiny_build.directory).err
    copy = shutil.copytree(scanner_build, tmp_path / "copy")
    manifest = json.loads((copy / MANIFEST).read_text())
    for change in {"cut": 2}, {"stride": 1}:
        (copy / MANIFEST).write_text(json.dumps(manifest | {"scan": manifest["scan"] | change}))
        result = scan(frame, "--port", "virtual", model=copy)
        assert result.status == 2 and "damaged" in result.err


def test_commands_for_a_core_reject_a_scanner(cli, scanner_build, tmp_path):
    Image.fromarray(create_noise(10, 9)).save(tmp_path / "image.png")
    for command, argument in [
        ("compare", "mnist-5k"),
        ("predict", tmp_path / "image.png"),
        ("weights", scanner_build / MODEL),
    ]:
        result = cli(command, scanner_build, argument, "--port", "virtual")
        assert result.status == 2 and "is a scanner" in result.err
