// A board's testbench: an oscillator, a USB serial adapter, and an X monitor on every output pin.
// Each command on standard input is a count and that many bytes to send. Time then advances a step.
`timescale 1ns / 1ps
module bench;
    reg oscillator = 0, rx = 1;
    wire tx;
    wire [3:0] others;
    patchwire_top top (.oscillator(oscillator), .rx(rx), .tx(tx), `OTHER_PINS);
    always #(500.0 / `OSCILLATOR_MHZ) oscillator = ~oscillator;

    wire [4:0] outputs = {others & `OTHER_MASK, tx};
    initial begin
        #0.001;
        forever begin
            if (^outputs === 1'bx) $display("X %b at %0d ns", outputs, $time);
            @(outputs);
        end
    end

    localparam real BIT = 1e9 / `BAUD;
    reg [7:0] queue [0:65535], received;
    reg [9:0] frame;
    integer queued = 0, sent = 0, count, code;
    always begin
        wait (sent != queued) frame = {1'b1, queue[sent], 1'b0};
        repeat (10) begin
            {frame, rx} = frame;
            #BIT;
        end
        sent = sent + 1;
    end
    always @(negedge tx) if ($time) begin
        #(BIT / 2);
        repeat (8) #BIT received = {tx, received[7:1]};
        #BIT $display("byte %0d", received);
    end

    real last_edge_ns, period;
    always @(posedge top.core_clk) begin
        period = $realtime - last_edge_ns;
        last_edge_ns = $realtime;
    end

    initial forever begin
        if ($fscanf(32'h8000_0000, "%d", count) != 1) $finish;
        repeat (count) begin
            code = $fscanf(32'h8000_0000, "%d", queue[queued]);
            queued = queued + 1;
        end
        #`STEP_NS $display("mhz %f", 1000 / period);
        $fflush;
    end
endmodule
