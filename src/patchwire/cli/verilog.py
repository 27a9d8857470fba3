from pathlib import Path
from typing import Annotated

import typer

from .hardware import Features, Frame, Scales, Stride, WindowClassifier, parse_device_spec
from .options import Json, Lanes, ModelName, OptionalBoard, parse_lanes
from .output import format_table, print_result


def command(
    model_name: ModelName,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The Verilog file to write.")
    ],
    board_name: OptionalBoard = None,
    lanes: Lanes = "1",
    features: Features = False,
    loadable: Annotated[
        bool, typer.Option("--loadable", help="Add ports that rewrite the classifier's weights.")
    ] = False,
    frame: Frame = None,
    scales: Scales = None,
    stride: Stride = None,
    window_classifier: WindowClassifier = False,
    as_json: Json = False,
) -> None:
    """Write the core, or a detector's scanner, as a module with AXI4-Stream ports.

    It is vendor-neutral or, with --board, uses that chip's blocks and is folded to fit it.
    """
    from patchwire.boards.catalog import find_board
    from patchwire.hw.export import check_export_path
    from patchwire.model.model_file import load_model

    check_export_path(output)
    model, board = load_model(model_name), None if board_name is None else find_board(board_name)
    spec = parse_device_spec(model, features, window_classifier, frame, scales, stride)
    device = spec.plan_device(model, board, parse_lanes(lanes)).with_weight_ports(loadable)
    weights_path = device.export_verilog(output, board.primitives if board else None)
    sizes, noun = device.stream_sizes, device.input_name
    beats_out = "up to " * sizes.has_variable_length + f"{sizes.beats_out:,}"
    rows = [
        ("Verilog", f"{output}, module {device.module_name}"),
        ("In", f"{sizes.bits_in} bits × {sizes.beats_in:,} for each {noun}"),
        ("Out", f"{sizes.bits_out} bits × {beats_out} for each {noun}"),
        ("Features" if features else "Scores", f"{sizes.score_bits} bits each"),
        ("Rate", device.describe_rate()),
    ]
    if weights_path:
        must_load = device.classifier_plan.requires_weight_loading
        rows.append(("Weights", f"{weights_path}{': write them in after power-up' * must_load}"))
    result = {
        "verilog": output,
        "module": device.module_name,
        "weights": weights_path,
        **device.get_summary(),
        "score_bits": sizes.score_bits,
        "bits_in": sizes.bits_in,
        "bits_out": sizes.bits_out,
        "beats_out": sizes.beats_out,
    }
    print_result(as_json, result, format_table((), rows))
