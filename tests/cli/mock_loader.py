"""A mock openFPGALoader. Its state is in loader.json and flash.bin, beside the program."""

import json
import sys
from pathlib import Path

directory, arguments = Path(sys.argv[0]).parent, sys.argv[1:]
state = json.loads((directory / "loader.json").read_text())


def get_option(name):
    return int(arguments[arguments.index(name) + 1])


if arguments[0] in state["listings"]:
    print(state["listings"][arguments[0]])
    sys.exit()
with (directory / "calls.jsonl").open("a") as calls:
    print(json.dumps(arguments), file=calls)
with (directory / "flash.bin").open("r+b") as flash:
    if "--dump-flash" in arguments:
        flash.seek(get_option("--offset"))
        Path(arguments[-1]).write_bytes(flash.read(get_option("--file-size")))
        print("Refresh: FAIL")  # as after reading a blank flash
        sys.exit()
    bitstream = Path(arguments[-1]).read_bytes()
    if "-f" in arguments:
        flash.seek(get_option("--offset"))
        flash.write(bitstream)
print(state["output"])
sys.exit(state["status"])
