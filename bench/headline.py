"""Measures the untrained peers' accuracy, and draws the README's plot of accuracy against speed.

The rates, and the accuracy of the trained methods, are read from other benchmarks' results.
"""

import json
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

import gpu_blur
from bench import runner
from bench.peers import TITLES
from bench.tables import NamedTables, Row, measured, read_column
from bench.throughput import DECODING, OURS, QUICK
from bench.timing import timed
from gpu_blur.benchmark.measurement import scratch_folder
from gpu_blur.plots import BLUE, GREY, png_figure
from gpu_blur.training import metrics
from gpu_blur.training.labels import Labels, read_labels

# Each tool's default threshold. blur_effect has none, so it gets its best.
THRESHOLDS = {"usual": -100, "tuned": -100, "cleanvision": -0.29, "blur_effect": None}
LABELS = {OURS: "gpu_blur", QUICK: "gpu_blur --quick"}
# The benchmark, table and row that hold each trained method's accuracy.
TRAINED = {
    OURS: ("accuracy", "changes", "As they are"),
    TITLES["mobilenet"]: ("baselines", "kaggle", "MobileNetV2, 224 px"),
}


def peer_row(name: str, labels: Labels) -> Row:
    """Run a peer on the labelled photos, and return its accuracy and AUC."""
    with scratch_folder() as scratch:
        timed(sys.executable, "-m", "bench.peers", name, labels.roots[0], scratch / "out.json")
        by_path = json.loads((scratch / "out.json").read_text())
    truth = np.array([labels.label_for(path, None).is_blurred for path in by_path])
    scores = np.array(list(by_path.values()))
    thresholds = scores if THRESHOLDS[name] is None else [THRESHOLDS[name]]
    reports = [metrics.classification_metrics(truth, scores, each) for each in thresholds]
    best = max(reports, key=lambda report: report["accuracy"])
    accuracy, auc = measured(best["accuracy"], ".1%"), measured(best["roc_auc"], ".3f")
    return {"Tool": TITLES[name], "Accuracy": accuracy, "AUC": auc}


def share_changed_by_quick(photos: Path) -> float:
    """Return the share of the photos whose verdict --quick changes."""
    full, quick = (
        gpu_blur.score(photos, quick=quick).table().sort_by("path")["is_blurred"].to_pylist()
        for quick in (False, True)
    )
    return float(np.mean(np.array(full) != np.array(quick)))


def plot(accuracies: dict[str, float], rates_file: Path, path: Path) -> None:
    """Draw one point per tool."""
    rates = read_column(rates_file, "archive", "Images/s")
    cores = json.loads(rates_file.read_text())["hardware"]["cores"]
    with png_figure(str(path.absolute()), 7.5, 3.4) as figure:
        axes = figure.subplots()
        axes.axvline(rates[DECODING], color=GREY, linestyle=":", linewidth=1)
        lowest = 100 * min(accuracies.values())
        axes.text(1.01 * rates[DECODING], lowest, DECODING, color=GREY, size=9)
        for tool, accuracy in accuracies.items():
            label, colour = (LABELS[tool], BLUE) if tool in LABELS else (tool, GREY)
            point = (rates[tool], 100 * accuracy)
            axes.scatter(*point, 60, colour)
            offset = (0, -15 if tool == TITLES["tuned"] else 7)  # It lies beside the usual recipe.
            style = {"textcoords": "offset points", "ha": "center", "color": colour, "size": 9}
            axes.annotate(label.replace(", the", ",\nthe"), point, offset, **style)
        axes.set(
            xlabel=f"Camera and phone JPEGs per second, whole command, on {cores} cores",
            ylabel="Accuracy, %",
            xlim=(0, 1.2 * max(rates[tool] for tool in accuracies)),
            ylim=(lowest - 4, 103),
        )


def measure(options: Namespace) -> NamedTables:
    """Yield the table `peers`, and then write the plot."""
    labels = read_labels([options.kbd])
    rows = [peer_row(name, labels) for name in THRESHOLDS]
    yield "peers", rows
    accuracies = {row["Tool"]: row["Accuracy"]["median"] for row in rows}
    for tool, (benchmark, table, row) in TRAINED.items():
        accuracies[tool] = read_column(runner.RESULTS / f"{benchmark}.json", table, "Accuracy")[row]
    # The models of the cross-validation have no gate, so every changed verdict counts as an error.
    accuracies[QUICK] = accuracies[OURS] - share_changed_by_quick(options.kbd)
    del accuracies[TITLES["blur_effect"]]  # too slow to time on the archive
    plot(accuracies, options.rates, options.plot)


if __name__ == "__main__":
    parser = runner.make_parser(__doc__)
    rates, png = runner.RESULTS / "throughput.json", runner.CHECKOUT / "docs/accuracy-speed.png"
    parser.add_argument("rates", type=Path, nargs="?", default=rates, help="bench.throughput's")
    parser.add_argument("plot", type=Path, nargs="?", default=png, help="the PNG to write")
    runner.run(parser, measure)
