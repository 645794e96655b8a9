"""A suite's plots. Each has a panel for every place in the table, and a line for every row."""

from collections.abc import Iterator, Sequence
from math import ceil
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from fedmm.evaluation.metrics import METRICS
from fedmm.evaluation.score_names import is_fraction
from fedmm.reporting.plots import COLOURS, labels_by_client
from fedmm.reporting.suites.display import FLAG
from fedmm.reporting.suites.records import SuiteRun
from fedmm.reporting.suites.table import Place, SuiteTable, TableColumn, describe
from fedmm.utils.console import printable

MARKERS = "os^Dv<>PX*h"
MOST_PANELS = 24
NAMES = {
    "missing.ratio": "Missing ratio",
    "missing.test_ratio": "Share of test rows with a modality missing",
    "data.shots": "Shots",
    "data.shots_per_client": "Shots a client",
}


def figures(table: SuiteTable) -> Iterator[tuple[str, Figure]]:
    """Each with a name for its file. Only those that the runs have figures for are drawn."""
    columns = [each for each in table.columns if each.is_headline and table.finished_at(each.place)]
    if not columns:
        return
    yield "accuracy-by-round", _by_round(table, columns)
    numeric = [key for key in table.axes if _numbers(columns, key)]
    for key in numeric:
        yield (
            f"accuracy-by-{''.join(sign if sign.isalnum() else '-' for sign in key)}",
            _along(table, columns, key),
        )
    if len({record.results.communicated_values for record in table.records if record.is_finished} - {0}) > 1:
        yield (
            "accuracy-by-values-communicated",
            _by_cost(table, columns, next((key for key in numeric if key.startswith("method.")), None)),
        )
    watched = [each for each in columns if any(map(_directions, table.finished_at(each.place)))]
    if watched:
        yield "directions-to-server", _to_server(table, watched)
        yield "directions-between-clients", _between_clients(table, watched)
    first = table.finished_at(columns[0].place)[0]
    if holdings := first.results.labels_by_client:
        figure = labels_by_client(holdings, first.results.classes, first.results.sites)
        figure.suptitle(
            describe([*columns[0].place, ("seed", str(first.seed))]), fontsize=9, parse_math=False
        )
        yield "clients-by-labels", figure


def _numbers(columns: Sequence[TableColumn], key: str) -> bool:
    try:
        return len({float(dict(column.place)[key]) for column in columns}) > 1
    except (KeyError, ValueError):
        return False


def _panels(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    across = min(len(titles), 4)
    down = ceil(min(len(titles), MOST_PANELS) / across)
    figure = Figure(figsize=(max(5.2, 3 * across), 0.9 + 2.5 * down), layout="constrained")
    panels = [figure.add_subplot(down, across, n + 1) for n in range(min(len(titles), MOST_PANELS))]
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(printable(title), fontsize=9, parse_math=False)
        axes.set_xlabel(x_label, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[::across]:
        axes.set_ylabel(y_label)
    if len(titles) > MOST_PANELS:
        figure.supxlabel(f"The first {MOST_PANELS} of {len(titles)} settings", fontsize=9)
    return figure, panels


def _style(table: SuiteTable, row: str) -> dict[str, Any]:
    number = table.rows.index(row)
    line = ":" if row in table.untrained else ("-", "--", "-.")[number // len(COLOURS) % 3]
    is_flagged = any(table.entry(row, column).is_flagged for column in table.columns)
    label = printable(row).replace("$", r"\$") + (f" {FLAG}" if is_flagged else "")
    marks = {"marker": MARKERS[number % len(MARKERS)], "markersize": 4}
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": line, "label": label, **marks}


def _finish(figure: Figure, as_percent: bool = True) -> Figure:
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        axes.grid(axis="y", alpha=0.3)
        if as_percent:
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        lines |= {label: line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if lines:
        across = max(1, int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, lines)))))
        figure.legend(
            [*lines.values()], [*lines], loc="outside upper center", ncols=across, frameon=False, fontsize=9
        )
    return figure


def _pooled(table: SuiteTable, row: str, column: TableColumn) -> list[SuiteRun]:
    entry = table.entry(row, column)
    return [record for record in entry.records if record.is_finished and record.rounds and entry.figures]


def _y_label(table: SuiteTable, columns: Sequence[TableColumn]) -> str:
    metrics = {METRICS.get(each.metric) or each.metric.replace("_", " ").capitalize() for each in columns}
    name = metrics.pop() if len(metrics) == 1 else "Score"
    return f"{name} (validation)" if table.layout.split == "validation" else name


def _by_round(table: SuiteTable, columns: Sequence[TableColumn]) -> Figure:
    figure, panels = _panels(
        [describe(column.place) for column in columns], "Round", _y_label(table, columns)
    )
    for axes, column in zip(panels, columns, strict=False):
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        for row in table.rows:
            if not (records := _pooled(table, row, column)):
                continue
            scored = [[each for each in record.rounds if each["metrics"]] for record in records]
            curves = np.array([[each["metrics"].get(column.metric) for each in own] for own in scored], float)
            rounds, mean, style = [each["round"] for each in scored[0]], curves.mean(0), _style(table, row)
            if not records[0].results.trained_values:
                axes.axhline(mean[0], **style, markevery=[])
                continue
            axes.plot(rounds, mean, markevery=ceil(len(rounds) / 10), **style)
            axes.fill_between(
                rounds, mean - curves.std(0), mean + curves.std(0), color=style["color"], alpha=0.15, lw=0
            )
    return _finish(figure, as_percent=all(is_fraction(each.metric) for each in columns))


def _series(columns: Sequence[TableColumn], key: str | None) -> dict[Place, list[TableColumn]]:
    """The columns that differ only along one numeric axis, in its order."""
    series: dict[Place, list[TableColumn]] = {}
    for column in sorted(columns, key=lambda column: float(dict(column.place)[key]) if key else 0):
        series.setdefault(tuple(pair for pair in column.place if pair[0] != key), []).append(column)
    return series


def _along(table: SuiteTable, columns: Sequence[TableColumn], key: str) -> Figure:
    series = _series(columns, key)
    figure, panels = _panels([*map(describe, series)], NAMES.get(key, key), _y_label(table, columns))
    for axes, own in zip(panels, series.values(), strict=False):
        xs = [float(dict(column.place)[key]) for column in own]
        if xs[0] > 0 and xs[-1] / xs[0] >= 8:
            axes.set_xscale("log")
        axes.set_xticks(xs, [f"{x:g}" for x in xs])
        axes.minorticks_off()
        for row in table.rows:
            entries = [table.entry(row, column) for column in own]
            means = np.array([entry.mean for entry in entries], float)
            if np.isfinite(means).any():
                axes.errorbar(
                    xs, means, [entry.deviation or 0 for entry in entries], capsize=2, **_style(table, row)
                )
    return _finish(figure, as_percent=all(is_fraction(each.metric) for each in columns))


def _by_cost(table: SuiteTable, columns: Sequence[TableColumn], key: str | None) -> Figure:
    series = _series(columns, key)
    figure, panels = _panels([*map(describe, series)], "Values communicated", _y_label(table, columns))
    for axes, own in zip(panels, series.values(), strict=False):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=6))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.minorticks_off()
        for row in table.rows:
            found = [
                (runs, table.entry(row, each).mean) for each in own if (runs := _pooled(table, row, each))
            ]
            costs = [fmean(record.results.communicated_values for record in runs) for runs, _ in found]
            if any(costs):
                axes.plot(costs, np.array([mean for _, mean in found], float), **_style(table, row))
            elif found:  # it sends nothing, which a logarithmic axis has no place for
                axes.axhline(found[0][1] or 0, **_style(table, row), markevery=[])
    return _finish(figure, as_percent=all(is_fraction(each.metric) for each in columns))


def _directions(record: SuiteRun) -> list[tuple[int, list[dict[str, Any]]]]:
    """For each round that has them, the cosines of each prompt."""
    return [
        (each["round"], [*each["directions"]["prompts"].values()])
        for each in record.rounds
        if each.get("directions")
    ]


def _to_server(table: SuiteTable, columns: Sequence[TableColumn]) -> Figure:
    figure, panels = _panels(
        [describe(column.place) for column in columns], "Round", "Cosine to the server's update"
    )
    for axes, column in zip(panels, columns, strict=False):
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        for row in table.rows:
            cosines: dict[int, list[float]] = {}
            for number, prompts in (each for run in _pooled(table, row, column) for each in _directions(run)):
                cosines.setdefault(number, []).extend(each for own in prompts for each in own["to_server"])
            if means := {number: fmean(own) for number, own in cosines.items() if own}:
                axes.plot([*means], [*means.values()], markevery=ceil(len(means) / 10), **_style(table, row))
    return _finish(figure, as_percent=False)


def _between_clients(table: SuiteTable, columns: Sequence[TableColumn]) -> Figure:
    """In the last round of each cell's first run."""
    cells = [(row, column, _pooled(table, row, column)) for column in columns for row in table.rows]
    shown = [
        (row, column, found[-1][1]) for row, column, runs in cells if runs and (found := _directions(runs[0]))
    ]
    titles = [", ".join(filter(None, (row, describe(column.place)))) for row, column, _ in shown]
    figure, panels = _panels(titles, "Client", "Client")
    for axes, (*_, prompts) in zip(panels, shown, strict=False):
        image = axes.imshow(np.mean([own["between"] for own in prompts], 0), cmap="RdBu_r", vmin=-1, vmax=1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    figure.colorbar(image, ax=panels, label="Cosine between updates", shrink=0.8)
    return figure
