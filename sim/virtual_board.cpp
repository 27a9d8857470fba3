// Runs patchwire_device behind a model of its UART and of USB, in simulated time.
// Arguments: the link's clock (Hz), the core's clock (Hz), baud, USB's delay each way (seconds).
// Each Request on standard input gets one Response on standard output. Data bytes follow both.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "Vtop.h"

struct Request {
    double duration_s;  // the step ends early if the end of a frame reaches the host
    uint32_t byte_count, reset;
};
struct Response {
    double time_s;
    uint32_t byte_count, leds;
};
struct Byte {
    double arrival_time;
    uint8_t value;
};

int main(int argc, char** argv) {
    if (argc != 5) return 2;
    // Time is counted in cycles of the link's clock.
    const double link_hz = atof(argv[1]), core_ratio = atof(argv[2]) / link_hz;
    const double byte_time = 10 * link_hz / atof(argv[3]), delay = atof(argv[4]) * link_hz;
    double now = 0, rx_idle_time = 0, tx_idle_time = 0, core_cycles_due = 0;
    std::deque<Byte> to_board, to_host;
    std::deque<double> frame_ends;
    Vtop board;

    auto pulse_clock = [&](uint8_t& clock) {
        clock = 0, board.eval();
        clock = 1, board.eval();
    };
    auto apply_reset = [&] {
        board.rx_valid = 0;
        for (int cycle = 0; cycle < 32; cycle++) {
            board.reset = cycle < 16;
            pulse_clock(board.link_clk), pulse_clock(board.clk);
        }
    };

    apply_reset();
    Request request;
    while (fread(&request, sizeof request, 1, stdin)) {
        if (request.reset) apply_reset();
        for (uint32_t n = 0; n < request.byte_count; n++) {
            rx_idle_time = std::max(rx_idle_time, now + delay) + byte_time;
            to_board.push_back({rx_idle_time, uint8_t(getchar())});
        }
        const double deadline = now + request.duration_s * link_hz;
        for (int idle_cycles = 0;; now++) {
            const double stop =
                frame_ends.empty() ? deadline : std::min(deadline, frame_ends.front());
            // Idle time is skipped, and the core's clock is gated while the core is idle.
            if (idle_cycles > 2) {
                double next = stop;
                if (!to_board.empty()) next = std::min(next, to_board.front().arrival_time);
                if (board.tx_valid) next = std::min(next, tx_idle_time);
                now = std::max(now, std::ceil(next));
            }
            if (now >= stop) break;
            if (!to_board.empty() && to_board.front().arrival_time <= now) {
                board.rx_valid = 1, board.rx_payload = to_board.front().value;
                to_board.pop_front();
            }
            board.tx_ready = tx_idle_time <= now;
            board.link_clk = 0, board.eval();
            const bool received = board.rx_ready, sent = board.tx_valid && board.tx_ready;
            if (sent) {
                tx_idle_time = std::max(tx_idle_time, now - 1) + byte_time;
                to_host.push_back({tx_idle_time + delay, board.tx_payload});
                if (!board.tx_payload) frame_ends.push_back(tx_idle_time + delay);
            }
            idle_cycles = board.link_working || board.rx_valid || sent ? 0 : idle_cycles + 1;
            board.link_clk = 1, board.eval();
            if (received) board.rx_valid = 0;
            if (!board.core_working) continue;
            for (core_cycles_due += core_ratio; core_cycles_due >= 1; core_cycles_due--) {
                if (board.core_working) pulse_clock(board.clk);
            }
        }
        std::vector<uint8_t> host_bytes;
        for (; !to_host.empty() && to_host.front().arrival_time <= now; to_host.pop_front()) {
            host_bytes.push_back(to_host.front().value);
            if (!host_bytes.back()) frame_ends.pop_front();
        }
        const uint32_t leds = board.busy | board.error << 1;
        const Response response{now / link_hz, uint32_t(host_bytes.size()), leds};
        fwrite(&response, sizeof response, 1, stdout);
        fwrite(host_bytes.data(), 1, host_bytes.size(), stdout);
        fflush(stdout);
    }
}
