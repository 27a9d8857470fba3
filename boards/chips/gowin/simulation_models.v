// Gowin's block RAMs as Yosys maps to them: no output register, and a synchronous reset.
// A bit that is read while the other port writes it comes out inverted, since on the chip it is
// undefined.
//
// Gowin documents OCE as unused without an output register, but on some chips reads were seen to
// follow OCE, not CE. Define GOWIN_READS_FOLLOW_OCE for that behaviour: a design must work in both.

// WRITE_MODE: what a port reads as it writes. 0 is nothing, 1 the new word, 2 the old.
module gowin_block_ram #(
    parameter BYTE = 8, CONTENTS = 0, WIDTH_A = 1, WRITE_MODE_A = 0, WIDTH_B = 1, WRITE_MODE_B = 0,
    parameter PINS = 4 * BYTE
) (
    input clk_a, ce_a, oce_a, we_a, reset_a, input [13:0] ad_a, input [PINS-1:0] di_a,
    output reg [PINS-1:0] do_a = 0,
    input clk_b, ce_b, oce_b, we_b, reset_b, input [13:0] ad_b, input [PINS-1:0] di_b,
    output reg [PINS-1:0] do_b = 0
);
    // Rows of four bytes: the widest word.
    reg [4*BYTE-1:0] rows [0:511];
    reg [2048*BYTE-1:0] contents;
    integer n;
    initial begin
        contents = CONTENTS;
        for (n = 0; n < 512; n = n + 1) rows[n] = contents[4 * BYTE * n +: 4 * BYTE];
    end

    // Where a word starts in its row. An address counts bits, leaving out every ninth.
    function [5:0] get_bit_offset(input [13:0] ad, input integer width);
        get_bit_offset = (ad[4:0] & -(width * 8 / BYTE)) * BYTE / 8;
    endfunction

    // The bits of its row that a port writes. From two bytes up, the low address pins enable them.
    function [4*BYTE-1:0] get_write_mask(input enabled, input [13:0] ad, input integer width);
        begin
            get_write_mask = {{BYTE{ad[3]}}, {BYTE{ad[2]}}, {BYTE{ad[1]}}, {BYTE{ad[0]}}};
            if (width <= BYTE) get_write_mask = {4*BYTE{1'b1}};
            get_write_mask = !enabled ? 0
                : (get_write_mask & ((64'd1 << width) - 1)) << get_bit_offset(ad, width);
        end
    endfunction

    wire [8:0] row_a = ad_a[13:5], row_b = ad_b[13:5];
    wire [5:0] offset_a = get_bit_offset(ad_a, WIDTH_A), offset_b = get_bit_offset(ad_b, WIDTH_B);
    wire [4*BYTE-1:0] write_mask_a = get_write_mask(ce_a && we_a, ad_a, WIDTH_A);
    wire [4*BYTE-1:0] write_mask_b = get_write_mask(ce_b && we_b, ad_b, WIDTH_B);
    wire [4*BYTE-1:0] updated_a = rows[row_a] & ~write_mask_a | di_a << offset_a & write_mask_a;
    wire [4*BYTE-1:0] updated_b = rows[row_b] & ~write_mask_b | di_b << offset_b & write_mask_b;
    wire [4*BYTE-1:0] collision_a = row_a == row_b ? write_mask_b : 0,
        collision_b = row_a == row_b ? write_mask_a : 0;
`ifdef GOWIN_READS_FOLLOW_OCE
    wire read_a = oce_a, read_b = oce_b;
`else
    wire read_a = ce_a, read_b = ce_b;
`endif

    always @(posedge clk_a) begin
        if (write_mask_a != 0) rows[row_a] <= updated_a;
        if (reset_a) do_a <= 0;
        else if (read_a && (!we_a || WRITE_MODE_A != 0))
            do_a <= ((WRITE_MODE_A == 1 ? updated_a : rows[row_a]) ^ collision_a) >> offset_a;
    end
    always @(posedge clk_b) begin
        if (write_mask_b != 0) rows[row_b] <= updated_b;
        if (reset_b) do_b <= 0;
        else if (read_b && (!we_b || WRITE_MODE_B != 0))
            do_b <= ((WRITE_MODE_B == 1 ? updated_b : rows[row_b]) ^ collision_b) >> offset_b;
    end
endmodule

`define GOWIN_CONTENTS(BYTE) \
    parameter RESET_MODE = "SYNC"; \
    parameter [32*BYTE-1:0] INIT_RAM_00=0, INIT_RAM_01=0, INIT_RAM_02=0, INIT_RAM_03=0, \
    INIT_RAM_04=0, INIT_RAM_05=0, INIT_RAM_06=0, INIT_RAM_07=0, INIT_RAM_08=0, INIT_RAM_09=0, \
    INIT_RAM_0A=0, INIT_RAM_0B=0, INIT_RAM_0C=0, INIT_RAM_0D=0, INIT_RAM_0E=0, INIT_RAM_0F=0, \
    INIT_RAM_10=0, INIT_RAM_11=0, INIT_RAM_12=0, INIT_RAM_13=0, INIT_RAM_14=0, INIT_RAM_15=0, \
    INIT_RAM_16=0, INIT_RAM_17=0, INIT_RAM_18=0, INIT_RAM_19=0, INIT_RAM_1A=0, INIT_RAM_1B=0, \
    INIT_RAM_1C=0, INIT_RAM_1D=0, INIT_RAM_1E=0, INIT_RAM_1F=0, INIT_RAM_20=0, INIT_RAM_21=0, \
    INIT_RAM_22=0, INIT_RAM_23=0, INIT_RAM_24=0, INIT_RAM_25=0, INIT_RAM_26=0, INIT_RAM_27=0, \
    INIT_RAM_28=0, INIT_RAM_29=0, INIT_RAM_2A=0, INIT_RAM_2B=0, INIT_RAM_2C=0, INIT_RAM_2D=0, \
    INIT_RAM_2E=0, INIT_RAM_2F=0, INIT_RAM_30=0, INIT_RAM_31=0, INIT_RAM_32=0, INIT_RAM_33=0, \
    INIT_RAM_34=0, INIT_RAM_35=0, INIT_RAM_36=0, INIT_RAM_37=0, INIT_RAM_38=0, INIT_RAM_39=0, \
    INIT_RAM_3A=0, INIT_RAM_3B=0, INIT_RAM_3C=0, INIT_RAM_3D=0, INIT_RAM_3E=0, INIT_RAM_3F=0; \
    localparam CONTENTS = {INIT_RAM_3F, INIT_RAM_3E, INIT_RAM_3D, INIT_RAM_3C, INIT_RAM_3B, \
    INIT_RAM_3A, INIT_RAM_39, INIT_RAM_38, INIT_RAM_37, INIT_RAM_36, INIT_RAM_35, INIT_RAM_34, \
    INIT_RAM_33, INIT_RAM_32, INIT_RAM_31, INIT_RAM_30, INIT_RAM_2F, INIT_RAM_2E, INIT_RAM_2D, \
    INIT_RAM_2C, INIT_RAM_2B, INIT_RAM_2A, INIT_RAM_29, INIT_RAM_28, INIT_RAM_27, INIT_RAM_26, \
    INIT_RAM_25, INIT_RAM_24, INIT_RAM_23, INIT_RAM_22, INIT_RAM_21, INIT_RAM_20, INIT_RAM_1F, \
    INIT_RAM_1E, INIT_RAM_1D, INIT_RAM_1C, INIT_RAM_1B, INIT_RAM_1A, INIT_RAM_19, INIT_RAM_18, \
    INIT_RAM_17, INIT_RAM_16, INIT_RAM_15, INIT_RAM_14, INIT_RAM_13, INIT_RAM_12, INIT_RAM_11, \
    INIT_RAM_10, INIT_RAM_0F, INIT_RAM_0E, INIT_RAM_0D, INIT_RAM_0C, INIT_RAM_0B, INIT_RAM_0A, \
    INIT_RAM_09, INIT_RAM_08, INIT_RAM_07, INIT_RAM_06, INIT_RAM_05, INIT_RAM_04, INIT_RAM_03, \
    INIT_RAM_02, INIT_RAM_01, INIT_RAM_00};

`define GOWIN_SINGLE_PORT(NAME, BYTE) \
module NAME ( \
    input CLK, CE, OCE, RESET, WRE, input [13:0] AD, input [2:0] BLKSEL, \
    input [4*BYTE-1:0] DI, output [4*BYTE-1:0] DO \
); \
    parameter BIT_WIDTH = 4 * BYTE, WRITE_MODE = 0, READ_MODE = 0, BLK_SEL = 0; \
    `GOWIN_CONTENTS(BYTE) \
    gowin_block_ram #(BYTE, CONTENTS, BIT_WIDTH, WRITE_MODE, BIT_WIDTH, 0) ram ( \
        CLK, CE, OCE, WRE, RESET, AD, DI, DO, 1'b0, 1'b0, 1'b0, 1'b0, 1'b0, 14'b0, \
            {4*BYTE{1'b0}}, ); \
endmodule

`define GOWIN_SEMI_DUAL_PORT(NAME, BYTE) \
module NAME ( \
    input CLKA, CEA, RESETA, CLKB, CEB, RESETB, OCE, input [13:0] ADA, ADB, \
    input [2:0] BLKSELA, BLKSELB, input [4*BYTE-1:0] DI, output [4*BYTE-1:0] DO \
); \
    parameter BIT_WIDTH_0 = 4 * BYTE, BIT_WIDTH_1 = 4 * BYTE, READ_MODE = 0, BLK_SEL_0 = 0, \
        BLK_SEL_1 = 0; \
    `GOWIN_CONTENTS(BYTE) \
    gowin_block_ram #(BYTE, CONTENTS, BIT_WIDTH_0, 0, BIT_WIDTH_1, 0) ram ( \
        CLKA, CEA, OCE, 1'b1, RESETA, ADA, DI, , CLKB, CEB, OCE, 1'b0, RESETB, ADB, \
            {4*BYTE{1'b0}}, DO); \
endmodule

`define GOWIN_DUAL_PORT(NAME, BYTE) \
module NAME ( \
    input CLKA, CEA, OCEA, WREA, RESETA, CLKB, CEB, OCEB, WREB, RESETB, input [13:0] ADA, ADB, \
    input [2:0] BLKSELA, BLKSELB, input [2*BYTE-1:0] DIA, DIB, output [2*BYTE-1:0] DOA, DOB \
); \
    parameter BIT_WIDTH_0 = 2 * BYTE, WRITE_MODE0 = 0, READ_MODE0 = 0, BLK_SEL_0 = 0; \
    parameter BIT_WIDTH_1 = 2 * BYTE, WRITE_MODE1 = 0, READ_MODE1 = 0, BLK_SEL_1 = 0; \
    `GOWIN_CONTENTS(BYTE) \
    gowin_block_ram #(BYTE, CONTENTS, BIT_WIDTH_0, WRITE_MODE0, BIT_WIDTH_1, WRITE_MODE1, \
        2 * BYTE) ram ( \
        CLKA, CEA, OCEA, WREA, RESETA, ADA, DIA, DOA, \
        CLKB, CEB, OCEB, WREB, RESETB, ADB, DIB, DOB); \
endmodule

// Each primitive has a variant with 8 bits in a byte, and one with 9.
`GOWIN_SINGLE_PORT(SP, 8)
`GOWIN_SINGLE_PORT(SPX9, 9)
`GOWIN_SEMI_DUAL_PORT(SDPB, 8)
`GOWIN_SEMI_DUAL_PORT(SDPX9B, 9)
`GOWIN_DUAL_PORT(DPB, 8)
`GOWIN_DUAL_PORT(DPX9B, 9)
