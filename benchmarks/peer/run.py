"""Trains HGQ2 networks on MNIST, and builds alkaid's Verilog for them for the ULX3S 85F.

python benchmarks/peer/run.py DATA [NETWORK...] [--folder DIRECTORY] [--until STEP]

Delete a design's routed-*.json to route it again, or its directory to synthesise it again.
Results vary slightly between machines.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("KERAS_BACKEND", "jax")

import building
import numpy as np
import verilog
from networks import SIDE, Network
from training import train_network

from patchwire.model import load_data
from patchwire.model.data.data_set import DataSet

NETWORKS = {
    "small": Network((32, 20), sparsity=6e-4, epochs=60, beta=2e-6),
    "medium": Network((56, 24), sparsity=3.6e-4, epochs=80, beta=1.5e-6),
    "large": Network((128, 48), sparsity=1.4e-4, epochs=150),
    "largest": Network((224, 80), sparsity=6e-5, epochs=150, beta=4e-7, pixel_bits=2),
}
# Latency cutoffs in alkaid's delay units, in which an adder takes 1.094 or a little more.
CUTOFFS = {"medium": (1.09,)}
# nextpnr's own placers take too long on the others.
NEXTPNR_PLACERS = {"medium": ("static",)}
STEPS = ("train", "synthesise", "route")


def run_cached(cache_path: Path, inputs: object, compute: Callable[[], Any]) -> Any:
    """Return ``compute()``, cached in the JSON file ``cache_path`` while ``inputs`` are equal."""
    if cache_path.exists() and (cached := json.loads(cache_path.read_bytes()))[0] == repr(inputs):
        return cached[1]
    cache_path.unlink(missing_ok=True)
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    print(f"Making {cache_path}", flush=True)
    result = compute()
    cache_path.write_text(json.dumps([repr(inputs), result]), encoding="utf-8")
    return result


def measure_network(
    name: str, data: DataSet, output_directory: Path, until: str
) -> Iterator[dict[str, Any]]:
    """Yield a row for each of a network's pipelines, with the results of steps up to ``until``."""
    network, model = NETWORKS[name], output_directory / name / "model.keras"
    training_result = run_cached(
        model.with_name("training.json"),
        network,
        lambda: train_network(network, data.training(), model),
    )
    if until == "train":
        yield {"name": name} | training_result
        return
    logic, test = verilog.trace_logic(model), data.splits.test()
    images = test.sources.reshape(-1, SIDE, SIDE, 1)
    labels = logic.predict(network.quantise_pixels(images), n_threads=1).ravel()

    def synthesise_pipeline(cutoff: float | None, directory: Path) -> dict[str, Any]:
        latency = verilog.write_core(logic, cutoff, directory)
        simulated = verilog.simulate_core(directory, images, network.pixel_bits, latency)
        return {
            "latency_cycles": latency,
            "simulated_images": len(simulated),
            "mismatches": int(np.sum(simulated != labels)),
        } | building.synthesise_core(directory, SIDE * SIDE * network.pixel_bits)

    for cutoff in None, *CUTOFFS.get(name, ()):
        directory = output_directory / name / (f"cutoff-{cutoff}" if cutoff else "deepest")
        row = {"name": name, "cutoff": cutoff, "accuracy": float(np.mean(labels == test.labels))}
        row |= training_result | run_cached(
            directory / "synthesis.json",
            training_result,
            partial(synthesise_pipeline, cutoff, directory),
        )
        if until == "route":
            routed = {
                placer: run_cached(
                    directory / f"routed-{placer}.json",
                    training_result,
                    partial(building.route_core, directory, placer),
                )
                for placer in ("patchwire", *NEXTPNR_PLACERS.get(name, ()))
            }
            mhz = building.select_clock_mhz(max(routed.values()), row["limit_mhz"])
            row |= {"routed_mhz": routed, "mhz": mhz, "cycles": 1, "images_per_second": mhz * 1e6}
            row["latency_us"] = row["latency_cycles"] / mhz
        yield row


def save_row(row: dict[str, Any], results: Path) -> None:
    """Add ``row`` to a JSON list, replacing any earlier one for the same design."""
    rows = json.loads(results.read_bytes()) if results.exists() else []
    by_design = {(entry["name"], entry["cutoff"]): entry for entry in [*rows, row]}
    ordered = sorted(by_design.values(), key=lambda entry: entry["accuracy"])
    results.write_text(json.dumps(ordered, indent=1) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument(
        "--folder", dest="output_directory", type=Path, default=Path("build", "peer")
    )
    parser.add_argument("--until", choices=STEPS, default=STEPS[-1])
    options = parser.parse_args()
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"the networks are {', '.join(NETWORKS)}, not {', '.join(sorted(unknown))}")
    data = load_data(options.data)
    results = options.output_directory / "results.json"
    for name in options.networks:
        for row in measure_network(name, data, options.output_directory, options.until):
            print(json.dumps(row), flush=True)
            if options.until == "route":
                save_row(row, results)


if __name__ == "__main__":
    main()
