from typing import TYPE_CHECKING

from .hardware import Features, Frame, Scales, Stride, WindowClassifier, parse_device_spec
from .options import Board, Json, Lanes, ModelName, parse_lanes
from .output import format_table, print_result

if TYPE_CHECKING:
    from patchwire.boards.device import Device
    from patchwire.hw.resources import Resources

_HEADINGS = {"luts": "LUT4s", "ffs": "FFs", "brams": "RAMs", "dsps": "DSPs", "bulk_rams": "SPRAMs"}


def command(
    model_name: ModelName,
    board_name: Board,
    lanes: Lanes = "1",
    features: Features = False,
    frame: Frame = None,
    scales: Scales = None,
    stride: Stride = None,
    window_classifier: WindowClassifier = False,
    as_json: Json = False,
) -> None:
    """Estimate, in seconds, whether a model fits a board and how fast it runs."""
    from patchwire.boards.catalog import find_board
    from patchwire.model.model_file import load_model

    model, board = load_model(model_name), find_board(board_name)
    spec = parse_device_spec(model, features, window_classifier, frame, scales, stride)
    device = spec.plan_device(model, board, parse_lanes(lanes))
    routing_luts = round(device.estimate_routing_area(board).luts)
    stages = [
        {
            "name": unit.name,
            "architecture": unit.architecture.value,
            "parallelism": unit.parallelism,
            "cycles": unit.cycles,
            "bottleneck": unit.bottleneck,
            **unit.resources.counts(),
        }
        for unit in device.unit_summaries
    ]
    routing_message = f"To route, the filters spread over the area of {routing_luts:,} more LUT4s."
    rate = 1e6 / device.cycles_per_image
    print_result(
        as_json,
        {
            "board": board.name,
            **device.get_summary(),
            **device.resources.counts(),
            "routing_luts": routing_luts,
            "stages": stages,
        },
        _format_unit_table(device, board.name, board.budget.available),
        "* is the bottleneck. Resources are estimates.",
        routing_message if routing_luts else "",
        _describe_folding(device),
        f"The {device.name} fits, and takes {device.describe_rate()}: "
        f"{rate:,.{0 if rate >= 100 else 2}f} {device.input_name}s a second "
        "for each MHz of the clock.",
    )


def _format_unit_table(device: Device, board_name: str, available: Resources) -> str:
    names = [name for name, count in available.counts().items() if count]

    def get_counts(resources: Resources) -> list[int]:
        return [resources.counts()[name] for name in names]

    rows = [
        (
            unit.name + " *" * unit.bottleneck,
            f"{unit.architecture.value}, {unit.parallelism}",
            unit.cycles,
            *get_counts(unit.resources),
        )
        for unit in device.unit_summaries
    ]
    rows += [
        ("link", "UART", "", *get_counts(device.link_resources)),
        ("Total", "", device.cycles_per_image, *get_counts(device.resources)),
        (board_name, "", "", *get_counts(available)),
    ]
    return format_table(
        ("Stage", "Architecture", "Cycles", *(_HEADINGS[name] for name in names)), rows
    )


def _describe_folding(device: Device) -> str:
    parameters, interval = device.parameters, device.parameters.initiation_interval
    folds = [f"{parameters.pass_count} passes over each image"] * (parameters.pass_count > 1)
    folds += [f"{interval} cycles for each pixel"] * (interval > 1)
    folds += ["a part of the classes in each cycle"] * parameters.fold_classes
    return f"Folded to fit: {' and '.join(folds)}." if folds else ""
