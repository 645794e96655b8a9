"""The README's plot, from the report of the suite `completion-pays`.

python benchmarks/plot_completion.py runs/completion-pays docs/when-completion-pays.png
"""

import sys
from pathlib import Path

import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedmm.reporting.plots import COLOURS

PANELS = {
    "at random": "Gaps at random: masking is enough",
    "by class": "A third of the classes have no image: completion pays",
}
METHODS = {"fedmvp": "FedMVP", "gaussian": "gaussian"}
BARS = {"drop": "0.8", "masking": "0.5", "search": COLOURS[0], "stand-ins": COLOURS[1]}
WIDTH = 0.21


def draw(axes: Axes, runs: pandas.DataFrame) -> None:
    means = 100 * runs.groupby(["method", "completion"]).image_only_accuracy.mean()
    for place, method in enumerate(METHODS):
        shown = [name for name in BARS if name in means[method]]
        for number, name in enumerate(shown):
            middle = place + WIDTH * (number - (len(shown) - 1) / 2)
            bar = axes.bar(middle, means[method, name], 0.92 * WIDTH, color=BARS[name], label=name)
            axes.bar_label(bar, fmt="%.0f", fontsize=9)
    axes.set_xticks(range(len(METHODS)), METHODS.values())
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    suite, out = map(Path, sys.argv[1:])
    runs = pandas.read_csv(suite / "results.csv")
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (gaps, title) in zip(panels, PANELS.items(), strict=True):
        draw(axes, runs[runs.gaps == gaps])
        axes.set_title(title, fontsize=10)
    panels[0].set(ylabel="Accuracy from the image alone, %", ylim=(0, 104))
    bars = {name: bar for bar, name in zip(*panels[0].get_legend_handles_labels(), strict=True)}
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
    figure.savefig(out, dpi=110)
