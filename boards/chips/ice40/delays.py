"""The delays of iCE40 cells and switches, in picoseconds.

Each is the slowest corner of the slower edge in IceStorm's ``timings_up5k.txt``,
``timings_hx8k.txt`` and ``timings_lp8k.txt``, rounded up. A key is that file's cell, followed by
an input for a set-up time, or by an input and an output for a path. A bus has the figure of its
slowest bit.
"""

_SPEED_FAMILIES = ("u", "hx", "lp")  # as Yosys names them

_COMMON_DELAYS_PS = {
    "CEMux": (702, 604, 889),
    "Glb2LocalMux": (583, 449, 662),
    "GlobalMux": (279, 155, 228),
    "ICE_CARRY_IN_MUX": (557, 197, 290),
    "ICE_GB": (1590, 618, 910),
    "InMux": (663, 260, 383),
    "IoInMux": (663, 260, 383),
    "IoSpan4Mux": (742, 323, 476),
    "LocalMux": (1100, 330, 486),
    "Odrv4": (649, 372, 548),
    "Odrv12": (1232, 541, 796),  # also Span12Mux_h12 and Span12Mux_v12
    "Sp12to4": (848, 449, 662),
    "Span4Mux_h4": (544, 316, 466),
    "Span4Mux_v4": (649, 372, 548),
    "SRMux": (636, 463, 683),
    "LogicCell40 clk lcout": (1391, 541, 796),
    "LogicCell40 in0 lcout": (1285, 449, 662),
    "LogicCell40 in1 lcout": (1232, 400, 590),
    "LogicCell40 in2 lcout": (1206, 379, 559),
    "LogicCell40 in3 lcout": (875, 316, 466),
    "LogicCell40 in1 carryout": (676, 260, 383),
    "LogicCell40 in2 carryout": (610, 232, 342),
    "LogicCell40 carryin carryout": (279, 127, 187),
    "LogicCell40 in0": (1232, 470, 693),
    "LogicCell40 in1": (1060, 400, 590),
    "LogicCell40 in2": (981, 372, 548),
    "LogicCell40 in3": (729, 274, 404),
    "LogicCell40 ce": (0, 0, 0),
    "LogicCell40 sr": (530, 204, 300),
    "SB_RAM40_4K RCLK RDATA": (1179, 2147, 3164),
    "SB_RAM40_4K RADDR": (385, 204, 300),
    "SB_RAM40_4K RCLKE": (504, 267, 393),
    "SB_RAM40_4K RE": (186, 99, 145),
    "SB_RAM40_4K WADDR": (424, 225, 331),
    "SB_RAM40_4K WCLKE": (504, 267, 393),
    "SB_RAM40_4K WDATA": (305, 162, 238),
    "SB_RAM40_4K WE": (252, 134, 197),
}

_ULTRAPLUS_DELAYS_PS = {
    "SB_SPRAM256KA CLOCK DATAOUT": 1822,
    "SB_SPRAM256KA ADDRESS": 268,
    "SB_SPRAM256KA CHIPSELECT": 404,
    "SB_SPRAM256KA DATAIN": 144,
    "SB_SPRAM256KA WREN": 289,
    # From SB_MAC16_MAS_U_8X8_ALL_PIPELINE, the cell that icetime selects for our mode.
    "SB_MAC16 CLK O": 1986,
    "SB_MAC16 A": 15,
    "SB_MAC16 B": 7,
    # IceStorm has no figure for CE. This is that of the slowest input register enable, AHOLD.
    "SB_MAC16 CE": 378,
}

CLOCK_JITTER_PS = 100  # icetime's GLOBAL_CLK_DIST_JITTER


def get_delays_ps(speed_family: str) -> dict[str, int]:
    index = _SPEED_FAMILIES.index(speed_family)
    return {key: delays[index] for key, delays in _COMMON_DELAYS_PS.items()} | _ULTRAPLUS_DELAYS_PS
