// Read before Yosys's own iCE40 models, whose default port values are not Verilog-2005.
`define NO_ICE40_DEFAULT_ASSIGNMENTS
