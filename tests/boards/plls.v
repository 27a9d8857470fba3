// The three families' PLLs: each measures its input, and follows the formula in its data sheet.
`timescale 1ns / 1ps
module pll #(parameter real RATIO = 1) (input in, output reg out = 0, output reg locked = 0);
    real half_period;
    initial begin
        @(posedge in) half_period = $realtime;
        @(posedge in) half_period = ($realtime - half_period) / RATIO / 2;
        // Until it locks, it runs at 8 times its final frequency.
        repeat (40) #(half_period / 8) out = ~out;
        locked = 1;
        forever #half_period out = ~out;
    end
endmodule

module test_EHXPLLL (
    input CLKI, CLKFB, RST, STDBY, PLLWAKESYNC, ENCLKOP, PHASESEL0, PHASESEL1, PHASEDIR, PHASESTEP,
    input PHASELOADREG, output CLKOP, CLKOS, LOCK
);
    parameter CLKI_DIV = 1, CLKFB_DIV = 1, CLKOP_DIV = 8, CLKOS_DIV = 8, FEEDBK_PATH = "";
    parameter CLKOP_CPHASE = 0, CLKOS_CPHASE = 0;
    parameter CLKOP_ENABLE = "", CLKOS_ENABLE = "", CLKOS2_ENABLE = "", CLKOS3_ENABLE = "";
    pll #(1.0 * CLKFB_DIV * CLKOP_DIV / CLKI_DIV / CLKOS_DIV) pll (CLKI, CLKOS, LOCK);
endmodule

module test_SB_PLL40_2_PAD (
    input PACKAGEPIN, RESETB, BYPASS, output PLLOUTGLOBALA, PLLOUTGLOBALB, LOCK
);
    parameter DIVR = 0, DIVF = 0, DIVQ = 0, FILTER_RANGE = 0, FEEDBACK_PATH = "";
    assign PLLOUTGLOBALA = PACKAGEPIN;
    pll #((DIVF + 1.0) / (DIVR + 1) / 2 ** DIVQ) pll (PACKAGEPIN, PLLOUTGLOBALB, LOCK);
endmodule

module test_rPLL (
    input CLKIN, CLKFB, RESET, RESET_P, input [3:0] PSDA, DUTYDA, FDLY,
    input [5:0] FBDSEL, IDSEL, ODSEL, output CLKOUT, LOCK
);
    parameter IDIV_SEL = 0, FBDIV_SEL = 0, ODIV_SEL = 8, FCLKIN = "", DEVICE = "", CLKFB_SEL = "";
    pll #((FBDIV_SEL + 1.0) / (IDIV_SEL + 1)) pll (CLKIN, CLKOUT, LOCK);
endmodule
