from dataclasses import asdict

from patchwire.errors import VerificationError

from .options import BuildDirectory, Json
from .output import print_result


def command(build_directory: BuildDirectory, as_json: Json = False) -> None:
    """Check the bitstream file against the design, cell by cell, and simulate it."""
    from patchwire.boards.build_directory import Build
    from patchwire.boards.verification.verify import verify_build

    build = Build.open(build_directory)
    bitstream = build_directory / build.board.chip.bitstream_file
    try:
        result = verify_build(build)
    except VerificationError as error:
        if as_json:
            print_result(as_json, {"bitstream": bitstream, "verified": False, "error": str(error)})
        raise
    structure = (
        f"Its {result.gate_count:,} logic functions and {result.cell_count:,} other cells equal "
        "the design's"
        if result.structure_compared
        else "Its cells were not compared, as another version of Yosys synthesised this build"
    )
    print_result(
        as_json,
        {"bitstream": bitstream, "verified": True, **asdict(result)},
        f"{bitstream} is verified. {structure}, and its netlist passes the self-test.",
    )
