"""A run's plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedmm.data.federated import FederatedData
from fedmm.data.gaps import count_gaps
from fedmm.evaluation.score_names import is_fraction, title_of
from fedmm.reporting.scores import shown_cases
from fedmm.utils.console import printable

# Told apart by colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#555555", "#56b4e9", "#d55e00")
MAX_NAMED_CLASSES = 25
MAX_CELLS = 500  # a side; past it, neighbours share a cell


def score_by_round(history: Sequence[dict[str, Any]], metric: str) -> Figure:
    figure, axes = _canvas("Round", title_of(metric))
    scored = [record for record in history if record["metrics"]]
    curves = {
        case: [record["metrics"].get(prefix + metric, np.nan) for record in scored]
        for prefix, case in shown_cases(scored[-1]["metrics"]).items()
    }
    if scored[-1]["validation"]:
        curves["Validation"] = [record["validation"].get(metric) for record in scored]
    _draw_curves(figure, axes, [record["round"] for record in scored], curves)
    if is_fraction(metric):
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def loss_by_round(history: Sequence[dict[str, Any]]) -> Figure:
    figure, axes = _canvas("Round", "Training loss")
    terms = dict.fromkeys(term for record in history for term in record["losses"])
    curves = {term: [record["losses"].get(term, np.nan) for record in history] for term in terms}
    _draw_curves(figure, axes, [record["round"] for record in history], curves)
    axes.set_ylim(bottom=0)
    return figure


def labels_by_client(
    held: Sequence[Sequence[Sequence[int]]], names: Sequence[str], sites: list[str] | None
) -> Figure:
    """`held` is each client's (label, rows) pairs."""
    classes, clients = len(names), len(held)
    places = np.array([(client, label, rows) for client, own in enumerate(held) for label, rows in own])
    span = [(-0.5, clients - 0.5), (-0.5, classes - 0.5)]
    counts, _ = np.histogramdd(
        places[:, :2], np.minimum((clients, classes), MAX_CELLS), span, weights=places[:, 2]
    )
    figure, axes = _canvas("Client", "Label")
    image = axes.imshow(
        counts.T,
        aspect="auto",
        cmap="Blues",
        vmin=0,
        interpolation="nearest",
        extent=(*span[0], *span[1][::-1]),
    )
    figure.colorbar(image, label="Rows", ticks=MaxNLocator(integer=True))
    if classes <= MAX_NAMED_CLASSES:
        axes.set_yticks(range(classes), [_label(name, 28) for name in names], fontsize=7, parse_math=False)
        axes.set_ylabel("")
    _name_sites(axes, sites)
    return figure


def gaps_by_client(data: FederatedData) -> Figure:
    figure, axes = _canvas("Client", "Rows")
    if data.train[0].is_record:  # which may lack several inputs
        titles = ["Complete", "Some input missing"]
        complete = [count_gaps(rows)["complete"] for rows in data.clients]
        counts = np.array([complete, np.array([*map(len, data.clients)]) - complete])
    else:
        titles = ["Complete", "No image", "No text"]
        counts = np.array([list(count_gaps(rows).values()) for rows in data.clients]).T
    edges = np.arange(len(data.clients) + 1) - 0.5
    for name, count, top, colour in zip(titles, counts, counts.cumsum(0), COLOURS, strict=False):
        axes.stairs(top, edges, baseline=top - count, fill=True, color=colour, label=name)
    if len(data.clients) <= 100:
        axes.vlines(edges, 0, counts.sum(0).max(), color="white")
    axes.set(xlim=edges[[0, -1]], ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    _name_sites(axes, data.sites)
    return figure


def names_drawn(*groups: Sequence[str] | None) -> list[str]:
    """Of classes or sites, which are numbered if there are many."""
    return [name for names in groups if names and len(names) <= MAX_NAMED_CLASSES for name in names]


def _label(name: str, length: int) -> str:
    return printable(" ".join(name.split()))[:length]


def _name_sites(axes: Axes, sites: list[str] | None) -> None:
    if sites and len(sites) <= MAX_NAMED_CLASSES:
        names = [_label(site, 16) for site in sites]
        axes.set_xticks(range(len(names)), names, fontsize=7, rotation=30, ha="right", parse_math=False)


def _canvas(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure, axes


def _draw_curves(figure: Figure, axes: Axes, rounds: list[int], curves: dict[str, list[float]]) -> None:
    axes.set_prop_cycle(color=COLOURS)
    for name, values in curves.items():
        axes.plot(rounds, np.array(values, float), label=name, marker="." if len(rounds) <= 30 else None)
    axes.grid(axis="y", alpha=0.3)
    if curves:
        for text in figure.legend(loc="outside upper center", ncols=3, frameon=False).get_texts():
            text.set_parse_math(False)  # it may be a column's heading
