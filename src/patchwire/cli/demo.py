from pathlib import Path
from typing import Annotated

import typer

from . import compare, sim
from .hardware import format_build_rows
from .options import Board, Json
from .output import format_table, print_messages, print_result

_DATA, _RECIPE = "mnist-5k", "pcanet-small"
_BITSTREAM_IMAGE_COUNT = 50


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The build directory to write.")
    ] = Path("build/demo"),
    board_name: Board = "ulx3s-85f",
    as_json: Json = False,
) -> None:
    """Train a digit classifier, simulate it, build it, and compare the build with the model.

    It needs no board and no download of data.
    """
    from patchwire.boards.build import build, plan_for
    from patchwire.boards.build_replacement import is_replaceable
    from patchwire.boards.catalog import find_board
    from patchwire.boards.sizing import fits_board
    from patchwire.boards.verification.verify import select_weight_transfer
    from patchwire.model import train
    from patchwire.model.data import load_data
    from patchwire.outputs import check_replaceable
    from patchwire.sim.connect import BITSTREAM, connect
    from patchwire.sim.core import simulate

    board, data = find_board(board_name), load_data(_DATA)
    check_replaceable(output, is_replaceable)

    images = data.training()
    print_messages(f"1/4 Training {_RECIPE} on {len(images):,} digits")
    model = train(images, _RECIPE, fits=fits_board(board))
    test = data.scoring(model)

    print_messages(f"2/4 Simulating the core on {len(test):,} others")
    sim.check_simulation(simulate(plan_for(model.pipeline, board), test.images, board))

    print_messages(f"3/4 Building and verifying for {board.name}")
    demo_build = build(model, board, output)

    print_messages(
        f"4/4 Comparing {_BITSTREAM_IMAGE_COUNT} digits with the golden model, on the bitstream"
    )
    sample = data.scoring(model, _BITSTREAM_IMAGE_COUNT)
    connection = connect(demo_build, BITSTREAM)
    connection.weight_transfer = select_weight_transfer(demo_build)
    with connection:
        comparison = connection.compare(sample.images, model.pipeline.classifier)
    accuracy = sample.compute_accuracy(comparison.labels)

    print_result(
        as_json,
        demo_build.get_summary() | compare.summarise_comparison(demo_build, comparison, accuracy),
        format_table(
            (),
            (
                dict(format_build_rows(demo_build))
                | dict(compare.format_comparison_rows(demo_build, comparison, accuracy))
            ).items(),
        ),
        f"With a board: `patchwire load {output}`, then `patchwire compare {output} {_DATA}`.",
    )
    compare.check_comparison(comparison)
