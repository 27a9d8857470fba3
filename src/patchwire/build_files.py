"""The names of the files in a build directory."""

MANIFEST = "patchwire-build.json"
MODEL = "model.npz"
DEVICE = "device.v"
TOP_LEVEL = "top.v"
NETLIST = "netlist.json.gz"
TIMING = "timing.txt"
TOOL_RECORDS = ("yosys.ys", "yosys.log", "nextpnr.log", "nextpnr.json")
# Each chip family's constraints file and bitstream file.
_CHIP_FILES = ("top.lpf", "top.bit", "top.pcf", "top.bin", "top.cst", "top.fs")

BUILD_FILES = {MANIFEST, MODEL, DEVICE, TOP_LEVEL, NETLIST, TIMING, *TOOL_RECORDS, *_CHIP_FILES}
