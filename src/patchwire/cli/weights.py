from typing import Annotated

import typer

from .options import BuildDirectory, Json, ModelName
from .output import print_result


def command(
    build_directory: BuildDirectory,
    model_name: ModelName,
    port: Annotated[
        str | None,
        typer.Option(
            "--port",
            metavar="PORT",
            help="Send them now: a serial port, auto, virtual or bitstream.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give a build new classifier weights, without building again.

    MODEL comes from `patchwire train --retrain`, and replaces the model in BUILD. Every command
    that connects to the board sends it any weights that it lacks.
    """
    from patchwire.boards.build import Build
    from patchwire.boards.device import CoreDevice
    from patchwire.model.model_file import load_model
    from patchwire.sim.connect import connect

    build = Build.open(build_directory).with_model(load_model(model_name))
    word_count, status = None, "The board gets them when a command next connects to it."
    if port is not None:
        with connect(build, port, CoreDevice) as board:
            word_count = board.weights_sent
        status = f"Sent {word_count:,} words of them, and the board passed its self-test."
    build.replace_model(build.model)
    print_result(
        as_json,
        {"build": build_directory, "classes": build.model.classes, "words_sent": word_count},
        f"{build_directory} now has the weights of {model_name}. {status}",
    )
