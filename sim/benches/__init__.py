"""cocotb benches. Each reads its inputs with :func:`patchwire.sim.harness.load_bench_case`."""
