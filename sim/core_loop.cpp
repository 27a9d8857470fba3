// Streams images from standard input through an exported device. Each output beat goes to standard
// output as its cycle (8 bytes), tlast (1 byte) and tdata. core_program.py passes the arguments.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#include "Vtop.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

int main(int, char** argv) {
    const auto read_argument = [&] { return strtoull(*++argv, nullptr, 10); };
    const uint64_t image_count = read_argument();
    const uint64_t beats_in = read_argument(), bytes_in = read_argument();
    const uint64_t max_beats_out = read_argument(), bytes_out = read_argument();
    const uint64_t timeout_cycles = read_argument(), drain_cycles = read_argument();
    const uint64_t gap_percent = read_argument(), stall_percent = read_argument();
    const uint64_t word_count = read_argument(), word_bytes = read_argument();
    const uint64_t probe_bytes = read_argument();
    std::minstd_rand random(1);

    VerilatedContext context;
    context.traceEverOn(VM_TRACE);
    Vtop top(&context);
#if VM_TRACE
    VerilatedVcdC waveform;
    top.trace(&waveform, 99);
    waveform.open("waveform.vcd");
#endif
    uint64_t cycle = 0;
    const auto set_clock = [&](int level) {
        top.clk = level;
        top.eval();
#if VM_TRACE
        waveform.dump((2 * cycle + level) * 5000);
#endif
        cycle += level;
    };
    const auto read_input = [](void* port, uint64_t bytes) {
        if (fread(port, 1, bytes, stdin) != bytes) exit(2);
    };

    top.rst = 1;
    set_clock(0), set_clock(1);
    top.rst = 0;
#if LOADABLE
    for (uint64_t word = 0; word < word_count + 5000 * (word_count > 0); word++) {
        top.weights_valid = top.weights_write = word < word_count;
        if (word < word_count) {
            uint32_t address;
            read_input(&address, sizeof address), read_input(&top.weights_data, word_bytes);
            top.weights_address = address;
        }
        set_clock(0), set_clock(1);
    }
#endif
#if PROBES
    FILE* probes = fopen("probes.bin", "wb");
#endif

    // The loop continues for drain_cycles after the last result, to detect extra beats.
    uint64_t sent_count = 0, received_count = 0, result_count = 0;
    uint64_t deadline = cycle + timeout_cycles;
    while (cycle < deadline && received_count <= image_count * max_beats_out) {
        if (!top.s_axis_tvalid && sent_count < image_count * beats_in && random() % 100 >= gap_percent) {
            read_input(&top.s_axis_tdata, bytes_in);
            top.s_axis_tlast = ++sent_count % beats_in == 0;
            top.s_axis_tvalid = 1;
        }
        top.m_axis_tready = random() % 100 >= stall_percent;
        set_clock(0);
#if PROBES
        fwrite(&top.probe, 1, probe_bytes, probes);
#endif
        const bool is_transfer = top.s_axis_tvalid && top.s_axis_tready;
        if (top.m_axis_tvalid && top.m_axis_tready) {
            fwrite(&cycle, sizeof cycle, 1, stdout);
            fwrite(&top.m_axis_tlast, 1, 1, stdout);
            fwrite(&top.m_axis_tdata, 1, bytes_out, stdout);
            received_count++;
            result_count += top.m_axis_tlast;
            deadline = cycle + (result_count < image_count ? timeout_cycles : drain_cycles);
        }
        set_clock(1);
        if (is_transfer) top.s_axis_tvalid = 0;
    }
#if VM_TRACE
    waveform.close();
#endif
}
