"""The table and the plot of patchwire beside its peer, from their benchmarks' saved results.

    python benchmarks/comparison.py

Run hardware.py and peer/run.py first.
"""

import json
from pathlib import Path

from matplotlib.figure import Figure

PLOT_PATH = Path(__file__).parents[1] / "docs" / "pictures" / "accuracy-and-rate.png"
PATCHWIRE, PEER = "patchwire", "HGQ2 and alkaid"


def load_results() -> list[dict]:
    results = [
        json.loads(path.read_bytes()) for path in Path("build/hardware").glob("mnist-*.json")
    ]
    rows = [row | {"tool": PATCHWIRE} for row in results]
    rows += [
        row | {"tool": PEER} for row in json.loads(Path("build/peer/results.json").read_bytes())
    ]
    return sorted(rows, key=lambda row: (row["accuracy"], row["images_per_second"]))


def format_cells(row: dict) -> list[str]:
    if row["tool"] == PATCHWIRE:
        name = f"`{row['name']}`" + f", {row['lanes']} lanes" * (row["lanes"] > 1)
    else:
        name = f"Peer, {row['name']}" + f", cut at {row['cutoff']}" * bool(row["cutoff"])
    link_rate = row.get("link_images_per_second")
    return [
        *(name, f"{row['accuracy']:.2%}", f"{row['mhz']:.1f}", f"{row['cycles']:,}"),
        *(f"{row['images_per_second']:,.0f}", f"{link_rate:,.0f}" if link_rate else ""),
        f"{row['latency_us']:.2f}",
        *(f"{row[resource]:,.0f}" for resource in ("luts", "ffs", "brams", "dsps")),
    ]


def save_plot(rows: list[dict]) -> None:
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for tool, marker in (PATCHWIRE, "o"), (PEER, "s"):
        tool_rows = [row for row in rows if row["tool"] == tool]
        tool_rows.sort(key=lambda row: row["images_per_second"])
        positions = [(row["images_per_second"], 100 * row["accuracy"]) for row in tool_rows]
        axes.scatter(*zip(*positions, strict=True), marker=marker, label=tool)
        for index, row in enumerate(tool_rows if tool == PATCHWIRE else ()):
            offset = -7, (2 if index % 2 else -8)  # so that adjacent labels do not overlap
            style = {"textcoords": "offset points", "fontsize": 8, "ha": "right"}
            axes.annotate(row["name"].removeprefix("mnist-"), positions[index], offset, **style)
    axes.set(xscale="log", xlabel="The core's images per second", ylabel="MNIST test accuracy, %")
    axes.set_title("On the ULX3S 85F, by simulation and nextpnr's timing", fontsize=10)
    axes.margins(0.18, 0.08)
    axes.grid(alpha=0.25)
    axes.legend(loc="lower left")
    figure.savefig(PLOT_PATH, dpi=100)


def main() -> None:
    rows = load_results()
    print("| Design | Accuracy | MHz | Cycles | Core, images/s | Link, images/s ", end="")
    print("| Latency, µs | LUT4s | FFs | Block RAMs | DSPs |\n| --- " + "| --: " * 10 + "|")
    for row in rows:
        print("|", " | ".join(format_cells(row)), "|")
    save_plot(rows)


if __name__ == "__main__":
    main()
