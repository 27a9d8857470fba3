// The ECP5 blocks that Yosys has no model of, in the modes that patchwire and Yosys use.
// A word that is read while the other port writes it comes out inverted, since on the chip it is
// undefined: a design that relies on it then fails in two-state simulators too.

module DP16KD (
    input DIA17, DIA16, DIA15, DIA14, DIA13, DIA12, DIA11, DIA10, DIA9, DIA8, DIA7, DIA6, DIA5,
        DIA4, DIA3, DIA2, DIA1, DIA0,
    input DIB17, DIB16, DIB15, DIB14, DIB13, DIB12, DIB11, DIB10, DIB9, DIB8, DIB7, DIB6, DIB5,
        DIB4, DIB3, DIB2, DIB1, DIB0,
    input ADA13, ADA12, ADA11, ADA10, ADA9, ADA8, ADA7, ADA6, ADA5, ADA4, ADA3, ADA2, ADA1, ADA0,
    input ADB13, ADB12, ADB11, ADB10, ADB9, ADB8, ADB7, ADB6, ADB5, ADB4, ADB3, ADB2, ADB1, ADB0,
    input CLKA, CEA, OCEA, WEA, RSTA, CSA2, CSA1, CSA0,
    input CLKB, CEB, OCEB, WEB, RSTB, CSB2, CSB1, CSB0,
    output DOA17, DOA16, DOA15, DOA14, DOA13, DOA12, DOA11, DOA10, DOA9, DOA8, DOA7, DOA6, DOA5,
        DOA4, DOA3, DOA2, DOA1, DOA0,
    output DOB17, DOB16, DOB15, DOB14, DOB13, DOB12, DOB11, DOB10, DOB9, DOB8, DOB7, DOB6, DOB5,
        DOB4, DOB3, DOB2, DOB1, DOB0
);
    /*verilator inline_module*/
    parameter DATA_WIDTH_A = 18, DATA_WIDTH_B = 18;
    parameter [47:0] REGMODE_A = "NOREG", REGMODE_B = "NOREG";
    parameter [119:0] WRITEMODE_A = "NORMAL", WRITEMODE_B = "NORMAL";
    parameter RESETMODE = "SYNC", ASYNC_RESET_RELEASE = "SYNC", GSR = "ENABLED";
    parameter CSDECODE_A = "0b000", CSDECODE_B = "0b000", CLKAMUX = "CLKA", CLKBMUX = "CLKB";
    parameter [319:0] INITVAL_00=0, INITVAL_01=0, INITVAL_02=0, INITVAL_03=0, INITVAL_04=0,
        INITVAL_05=0, INITVAL_06=0, INITVAL_07=0, INITVAL_08=0, INITVAL_09=0, INITVAL_0A=0,
        INITVAL_0B=0, INITVAL_0C=0, INITVAL_0D=0, INITVAL_0E=0, INITVAL_0F=0, INITVAL_10=0,
        INITVAL_11=0, INITVAL_12=0, INITVAL_13=0, INITVAL_14=0, INITVAL_15=0, INITVAL_16=0,
        INITVAL_17=0, INITVAL_18=0, INITVAL_19=0, INITVAL_1A=0, INITVAL_1B=0, INITVAL_1C=0,
        INITVAL_1D=0, INITVAL_1E=0, INITVAL_1F=0, INITVAL_20=0, INITVAL_21=0, INITVAL_22=0,
        INITVAL_23=0, INITVAL_24=0, INITVAL_25=0, INITVAL_26=0, INITVAL_27=0, INITVAL_28=0,
        INITVAL_29=0, INITVAL_2A=0, INITVAL_2B=0, INITVAL_2C=0, INITVAL_2D=0, INITVAL_2E=0,
        INITVAL_2F=0, INITVAL_30=0, INITVAL_31=0, INITVAL_32=0, INITVAL_33=0, INITVAL_34=0,
        INITVAL_35=0, INITVAL_36=0, INITVAL_37=0, INITVAL_38=0, INITVAL_39=0, INITVAL_3A=0,
        INITVAL_3B=0, INITVAL_3C=0, INITVAL_3D=0, INITVAL_3E=0, INITVAL_3F=0;
    localparam [20479:0] CONTENTS = {INITVAL_3F, INITVAL_3E, INITVAL_3D, INITVAL_3C, INITVAL_3B,
        INITVAL_3A, INITVAL_39, INITVAL_38, INITVAL_37, INITVAL_36, INITVAL_35, INITVAL_34,
        INITVAL_33, INITVAL_32, INITVAL_31, INITVAL_30, INITVAL_2F, INITVAL_2E, INITVAL_2D,
        INITVAL_2C, INITVAL_2B, INITVAL_2A, INITVAL_29, INITVAL_28, INITVAL_27, INITVAL_26,
        INITVAL_25, INITVAL_24, INITVAL_23, INITVAL_22, INITVAL_21, INITVAL_20, INITVAL_1F,
        INITVAL_1E, INITVAL_1D, INITVAL_1C, INITVAL_1B, INITVAL_1A, INITVAL_19, INITVAL_18,
        INITVAL_17, INITVAL_16, INITVAL_15, INITVAL_14, INITVAL_13, INITVAL_12, INITVAL_11,
        INITVAL_10, INITVAL_0F, INITVAL_0E, INITVAL_0D, INITVAL_0C, INITVAL_0B, INITVAL_0A,
        INITVAL_09, INITVAL_08, INITVAL_07, INITVAL_06, INITVAL_05, INITVAL_04, INITVAL_03,
        INITVAL_02, INITVAL_01, INITVAL_00};

    wire [17:0] dia = {DIA17, DIA16, DIA15, DIA14, DIA13, DIA12, DIA11, DIA10, DIA9, DIA8, DIA7,
        DIA6, DIA5, DIA4, DIA3, DIA2, DIA1, DIA0};
    wire [17:0] dib = {DIB17, DIB16, DIB15, DIB14, DIB13, DIB12, DIB11, DIB10, DIB9, DIB8, DIB7,
        DIB6, DIB5, DIB4, DIB3, DIB2, DIB1, DIB0};
    wire [13:0] ada = {ADA13, ADA12, ADA11, ADA10, ADA9, ADA8, ADA7, ADA6, ADA5, ADA4, ADA3, ADA2,
        ADA1, ADA0};
    wire [13:0] adb = {ADB13, ADB12, ADB11, ADB10, ADB9, ADB8, ADB7, ADB6, ADB5, ADB4, ADB3, ADB2,
        ADB1, ADB0};
    wire [17:0] doa, dob;
    assign {DOA17, DOA16, DOA15, DOA14, DOA13, DOA12, DOA11, DOA10, DOA9, DOA8, DOA7, DOA6, DOA5,
        DOA4, DOA3, DOA2, DOA1, DOA0} = doa;
    assign {DOB17, DOB16, DOB15, DOB14, DOB13, DOB12, DOB11, DOB10, DOB9, DOB8, DOB7, DOB6, DOB5,
        DOB4, DOB3, DOB2, DOB1, DOB0} = dob;

    // With 36 bits at port A, it only writes, and each port has the data pins of both.
    localparam WIDE = DATA_WIDTH_A == 36, WIDE_READ = DATA_WIDTH_B == 36;
    localparam [17:0] MASK_A = (1 << DATA_WIDTH_A) - 1, MASK_B = (1 << DATA_WIDTH_B) - 1;

    reg [17:0] rows [0:1023];
    reg [20479:0] contents;
    integer n;
    initial begin
        contents = CONTENTS;
        for (n = 0; n < 1024; n = n + 1) rows[n] = contents[20 * n +: 18];
    end

    // Where a word starts in its row. Widths under 9 skip every ninth bit.
    wire [4:0] offset_a = DATA_WIDTH_A >= 18 ? 0
        : 9 * ada[3] + (DATA_WIDTH_A == 9 ? 0 : ada[2:0] & -DATA_WIDTH_A);
    wire [4:0] offset_b = DATA_WIDTH_B >= 18 ? 0
        : 9 * adb[3] + (DATA_WIDTH_B == 9 ? 0 : adb[2:0] & -DATA_WIDTH_B);
    wire [9:0] row_a = WIDE ? {ada[13:5], 1'b0} : ada[13:4];
    wire [9:0] row_b = WIDE_READ ? {adb[13:5], 1'b0} : adb[13:4];

    // The bits that each port writes. From 18 bits up, the low address pins enable bytes.
    wire [17:0] write_mask_a = !(CEA && (WEA || WIDE)) ? 0
        : DATA_WIDTH_A >= 18 ? {{9{ada[1]}}, {9{ada[0]}}} : MASK_A << offset_a;
    wire [17:0] write_mask_upper = CEA && WIDE ? {{9{ada[3]}}, {9{ada[2]}}} : 0;
    wire [17:0] write_mask_b = !(CEB && WEB) ? 0
        : DATA_WIDTH_B >= 18 ? {{9{adb[1]}}, {9{adb[0]}}} : MASK_B << offset_b;
    wire [17:0] updated_a = rows[row_a] & ~write_mask_a | dia << offset_a & write_mask_a;
    wire [17:0] updated_b = rows[row_b] & ~write_mask_b | dib << offset_b & write_mask_b;
    wire [17:0] collision_a = write_mask_b != 0 && row_a == row_b ? write_mask_b : 0;
    wire [17:0] collision_b = write_mask_a != 0 && row_a == row_b ? write_mask_a
        : write_mask_upper != 0 && (row_a | 1) == row_b ? write_mask_upper : 0;

    reg [17:0] latch_a = 0, latch_b = 0, register_a = 0, register_b = 0;
    always @(posedge CLKA) begin
        if (write_mask_a != 0) rows[row_a] <= updated_a;
        if (write_mask_upper != 0) rows[row_a | 1] <=
            rows[row_a | 1] & ~write_mask_upper | dib & write_mask_upper;
    end
    always @(posedge CLKB) if (write_mask_b != 0) rows[row_b] <= updated_b;

    wire clock_a = WIDE_READ ? CLKB : CLKA, reset_a = WIDE_READ ? RSTB : RSTA;
    always @(posedge clock_a) begin
        if (reset_a) latch_a <= 0;
        else if (WIDE_READ) begin
            if (CEB) latch_a <= rows[row_b] ^ collision_b;
        end else if (CEA && (!WEA || WRITEMODE_A != "NORMAL"))
            latch_a <= ((WRITEMODE_A == "WRITETHROUGH" ? updated_a : rows[row_a]) ^ collision_a)
                >> offset_a;
        if (reset_a) register_a <= 0;
        else if (OCEA) register_a <= latch_a;
    end
    always @(posedge CLKB) begin
        if (RSTB) latch_b <= 0;
        else if (WIDE_READ) begin
            if (CEB) latch_b <=
                rows[row_b | 1] ^ (write_mask_upper != 0 && row_a == row_b ? write_mask_upper : 0);
        end else if (CEB && (!WEB || WRITEMODE_B != "NORMAL"))
            latch_b <= ((WRITEMODE_B == "WRITETHROUGH" ? updated_b : rows[row_b]) ^ collision_b)
                >> offset_b;
        if (RSTB) register_b <= 0;
        else if (OCEB) register_b <= latch_b;
    end
    assign doa = (REGMODE_A == "OUTREG" ? register_a : latch_a) & MASK_A;
    assign dob = (REGMODE_B == "OUTREG" ? register_b : latch_b) & MASK_B;
endmodule

module MULT18X18D (
    input A17, A16, A15, A14, A13, A12, A11, A10, A9, A8, A7, A6, A5, A4, A3, A2, A1, A0,
    input B17, B16, B15, B14, B13, B12, B11, B10, B9, B8, B7, B6, B5, B4, B3, B2, B1, B0,
    input C17, C16, C15, C14, C13, C12, C11, C10, C9, C8, C7, C6, C5, C4, C3, C2, C1, C0,
    input SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, CLK0, CE0, RST0,
    output P35, P34, P33, P32, P31, P30, P29, P28, P27, P26, P25, P24, P23, P22, P21, P20, P19, P18,
        P17, P16, P15, P14, P13, P12, P11, P10, P9, P8, P7, P6, P5, P4, P3, P2, P1, P0
);
    /*verilator inline_module*/
    parameter REG_INPUTA_CLK = "NONE", REG_INPUTB_CLK = "NONE";
    parameter REG_PIPELINE_CLK = "NONE", REG_OUTPUT_CLK = "NONE";

    wire [18:0] a = {SIGNEDA & A17, A17, A16, A15, A14, A13, A12, A11, A10, A9, A8, A7, A6, A5, A4,
        A3, A2, A1, A0};
    wire [18:0] b = {SIGNEDB & B17, B17, B16, B15, B14, B13, B12, B11, B10, B9, B8, B7, B6, B5, B4,
        B3, B2, B1, B0};
    reg [18:0] a_register = 0, b_register = 0;
    reg [35:0] product_register = 0, output_register = 0;
    wire signed [18:0] left = REG_INPUTA_CLK == "CLK0" ? a_register : a;
    wire signed [18:0] right = REG_INPUTB_CLK == "CLK0" ? b_register : b;
    wire signed [35:0] product = left * right;
    wire [35:0] pipelined_product = REG_PIPELINE_CLK == "CLK0" ? product_register : product;
    wire [35:0] p = REG_OUTPUT_CLK == "CLK0" ? output_register : pipelined_product;
    assign {P35, P34, P33, P32, P31, P30, P29, P28, P27, P26, P25, P24, P23, P22, P21, P20, P19,
        P18, P17, P16, P15, P14, P13, P12, P11, P10, P9, P8, P7, P6, P5, P4, P3, P2, P1, P0} = p;

    always @(posedge CLK0)
        if (RST0) begin
            a_register <= 0; b_register <= 0; product_register <= 0; output_register <= 0;
        end else if (CE0) begin
            a_register <= a; b_register <= b;
            product_register <= product; output_register <= pipelined_product;
        end
endmodule
