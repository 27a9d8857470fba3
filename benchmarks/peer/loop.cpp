// At each clock, applies an image from standard input to the peer's core and writes its output.
#include <cstdio>

#include "Vtop.h"

int main() {
    Vtop core;
    while (std::fread(core.model_inp.data(), sizeof core.model_inp, 1, stdin)) {
        core.clk = 0;
        core.eval();
        core.clk = 1;
        core.eval();
        std::putchar(core.model_out);
    }
}
