"""The untrained peers' accuracy, and the README's plot of accuracy against speed."""

import json
import sys
from pathlib import Path

import numpy as np

from bench.common import parser, scratch_folder, show, timed
from bench.throughput import PEERS
from gpu_blur.plots import BLUE, GREY, png_figure
from gpu_blur.training import metrics
from gpu_blur.training.labels import read_labels

# Where each calls an image blurred by default. blur_effect has no default, so it gets its best.
THRESHOLDS = {"usual": -100, "tuned": -100, "cleanvision": -0.29, "blur_effect": None}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("rates", type=Path, help="from bench.throughput --json")
    arguments.add_argument("plot", type=Path)
    arguments.add_argument(
        "--trained",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PERCENT"),
        help="a trained method's name in the rates, and its accuracy from the other benchmarks",
    )
    given = arguments.parse_args()
    labels, accuracy = (
        read_labels([given.kbd]),
        {name: float(value) for name, value in given.trained},
    )
    rows = [["Tool", "Accuracy", "AUC"]]
    for name, threshold in THRESHOLDS.items():
        with scratch_folder() as scratch:
            timed(sys.executable, "-m", "bench.peers", name, labels.roots[0], scratch / "out.json")
            values = json.loads((scratch / "out.json").read_text())
        truth, scores = (
            np.array([labels.of(path, None).is_blurred for path in values]),
            np.array([*values.values()]),
        )
        tried = [
            metrics.metrics(truth, scores, cut)
            for cut in (scores if threshold is None else [threshold])
        ]
        best = max(tried, key=lambda found: found["accuracy"])
        accuracy[name] = 100 * best["accuracy"]
        rows.append([PEERS[name], f"{best['accuracy']:.1%}", f"{best['roc_auc']:.3f}"])
    show(rows)

    rates = json.loads(given.rates.read_text())
    with png_figure(str(given.plot.absolute()), 7.5, 3.4) as figure:
        axes = figure.subplots()
        for name, percent in accuracy.items():
            colour = GREY if name in PEERS else BLUE
            axes.scatter(rates[name], percent, 60, colour)
            axes.annotate(
                PEERS.get(name, "gpu_blur"),
                (rates[name], percent),
                (7, 4),
                textcoords="offset points",
                color=colour,
                size=9,
            )
        axes.set(
            xlabel="Camera JPEGs a second, whole command, on 2 cores",
            ylabel="Photos judged right, %",
        )
        axes.set(
            xlim=(0, 1.2 * max(rates[name] for name in accuracy)),
            ylim=(min(accuracy.values()) - 4, 101),
        )


if __name__ == "__main__":
    main()
