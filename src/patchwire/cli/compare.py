from typing import TYPE_CHECKING, Any

from patchwire.errors import HardwareError

from .options import BuildDirectory, Data, Json, Limit, Port
from .output import format_table, print_messages, print_result

if TYPE_CHECKING:
    from patchwire.boards.build import Build
    from patchwire.boards.link.host.connection import Comparison


def command(
    build_directory: BuildDirectory,
    data: Data,
    port: Port = "auto",
    limit: Limit = None,
    as_json: Json = False,
) -> None:
    """Run test images on a board, and compare every score with the golden model's."""
    from patchwire.boards.build import Build
    from patchwire.boards.device import CoreDevice
    from patchwire.boards.verification.precondition import require_verified
    from patchwire.model.data import load_data
    from patchwire.sim.connect import connect

    build = Build.open(build_directory)
    board = connect(build, port, CoreDevice)
    test = load_data(data).scoring(build.model, limit)
    print_messages(*test.notes)
    require_verified(build)
    with board:
        comparison = board.compare(test.images, build.model.pipeline.classifier)
    accuracy = test.compute_accuracy(comparison.labels)
    print_result(
        as_json,
        summarise_comparison(build, comparison, accuracy),
        format_table((), format_comparison_rows(build, comparison, accuracy)),
    )
    check_comparison(comparison)


def summarise_comparison(build: Build, comparison: Comparison, accuracy: float) -> dict[str, Any]:
    return {
        "port": comparison.port,
        "images": comparison.images,
        "accuracy": accuracy,
        "mismatches": comparison.mismatches,
        "first_mismatch": comparison.first_mismatch,
        "core_images_per_s": build.images_per_s,
        "link_images_per_s": comparison.images_per_s,
        "resent": comparison.resent,
        "recoveries": comparison.recoveries,
    }


def format_comparison_rows(
    build: Build, comparison: Comparison, accuracy: float
) -> list[tuple[str, str]]:
    rows = [
        ("Board", f"{build.board.name} ({comparison.port}); it passed its self-test"),
        ("Images", f"{comparison.images:,}"),
        ("Accuracy", f"{accuracy:.2%}"),
        (
            "Mismatches",
            f"{comparison.mismatches:,} (every {build.device.output_name} is compared)",
        ),
        ("Core's rate", f"{build.images_per_s:,.0f} images a second, at {build.clock_mhz:.2f} MHz"),
        (
            "Link's rate",
            f"{comparison.images_per_s:,.1f} images a second, at {build.board.baud:,} baud",
        ),
    ]
    retries = (
        f"{comparison.resent:,} requests sent again, {comparison.recoveries:,} resets or lost ports"
    )
    return rows + [("Retries", retries)] * bool(comparison.resent or comparison.recoveries)


def check_comparison(comparison: Comparison) -> None:
    if comparison.mismatches:
        raise HardwareError(
            f"The board differs from the golden model on {comparison.mismatches:,} of "
            f"{comparison.images:,} images: {comparison.first_mismatch}. "
            "Load the build again, or build with a lower --clock."
        )
