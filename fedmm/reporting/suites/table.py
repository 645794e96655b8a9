"""A suite's runs as a paper's table: pooled over seeds, ranked, and compared with a reference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from statistics import fmean, pstdev, stdev
from typing import Any

from fedmm.evaluation.score_names import is_fraction, sign_of
from fedmm.reporting.suites.layout import SYMBOLS, ReportLayout
from fedmm.reporting.suites.records import NOT_SCORED, SuiteRun

Place = tuple[tuple[str, str], ...]  # a label on each axis but the rows' and the seed


@dataclass(frozen=True)
class TableColumn:
    place: Place
    metric: str
    domain: str | None = None
    is_headline: bool = True  # of its place; these are averaged

    @property
    def title(self) -> str:
        part = self.domain or SYMBOLS.get(self.metric, _part_of(self.metric))
        return " ".join(filter(None, (describe(self.place), part))) or "accuracy"


def _part_of(metric: str) -> str:
    """Accuracy goes without saying."""
    return metric if "balanced" in metric else metric.removesuffix("accuracy").strip("_")


def describe(place: Iterable[tuple[str, str]]) -> str:
    """A number says little without its key."""
    return ", ".join(
        label if label[:1].isalpha() else f"{key.rpartition('.')[2]} {label}" for key, label in place
    )


@dataclass
class TableCell:
    """One cell's runs, and their figures by seed."""

    records: list[SuiteRun]
    figures: dict[int, float] = field(default_factory=dict)
    is_mixed: bool = False  # its runs differ in protocol or data, so it has no figure

    @property
    def mean(self) -> float | None:
        return fmean(self.figures.values()) if self.figures else None

    @property
    def deviation(self) -> float | None:
        return pstdev(self.figures.values()) if len(self.figures) > 1 else None

    @property
    def is_unscored(self) -> bool:
        """None of its runs has a score, and nothing else is wrong with them."""
        return not self.figures and {record.flag for record in self.records} == {NOT_SCORED}

    @property
    def is_flagged(self) -> bool:
        return not self.is_unscored and (self.is_mixed or any(record.flag for record in self.records))

    @property
    def is_sound(self) -> bool:
        return bool(self.figures) and not self.is_flagged

    def split_of(self, seed: int) -> str:
        return next(r.results.fingerprints["split"] for r in self.records if r.is_finished and r.seed == seed)


class SuiteTable:
    def __init__(self, records: Sequence[SuiteRun], layout: ReportLayout) -> None:
        self.records, self.layout = records, layout
        if scored := [record.results.metrics for record in records if record.is_finished]:
            layout.check_metric(name for own in scored for name in own if not name.endswith("_rows"))
        axes = list(dict.fromkeys(key for record in records for key in record.labels if key != "seed"))
        self.row_axis = layout.row_axis(axes)
        self.axes = [key for key in axes if key != self.row_axis]
        placed = [record for record in records if record.labels]
        self.rows = list(dict.fromkeys(map(self.row_of, placed)))
        self.untrained = {
            self.row_of(each) for each in placed if each.is_finished and not each.results.trained_values
        }
        trained = [row for row in self.rows if row not in self.untrained] or self.rows
        self.reference = layout.reference or ("promptfl" if "promptfl" in self.rows else trained[0])
        self._runs: dict[tuple[str, Place], list[SuiteRun]] = {}
        for record in placed:
            place = tuple((key, record.labels[key]) for key in self.axes if key in record.labels)
            self._runs.setdefault((self.row_of(record), place), []).append(record)
        places = list(dict.fromkeys(place for _, place in self._runs))
        # A run that an axis does not apply to, such as zero-shot's, stands in every column of that axis.
        self.places = [place for place in places if not any(set(place) < set(other) for other in places)]

    @property
    def averaged_metric(self) -> str | None:
        """One of the headline columns' metrics, or none if they differ in direction or in scale."""
        metrics = [column.metric for column in self.columns if column.is_headline]
        return metrics[0] if len({(sign_of(each), is_fraction(each)) for each in metrics}) == 1 else None

    def row_of(self, record: SuiteRun) -> str:
        return record.labels.get(self.row_axis) or (record.results.method if record.is_finished else "base")

    def runs(self, row: str, place: Place) -> list[SuiteRun]:
        within = (runs for (own, at), runs in self._runs.items() if own == row and set(at) < set(place))
        return self._runs.get((row, place)) or next(within, [])

    def finished_at(self, place: Place) -> list[SuiteRun]:
        return [record for row in self.rows for record in self.runs(row, place) if record.is_finished]

    def is_comparable(self, place: Place) -> bool:
        """Whether all rows at this place had the same dataset."""
        return len({record.dataset for record in self.finished_at(place)}) <= 1

    @cached_property
    def columns(self) -> list[TableColumn]:
        return [column for place in self.places for column in self._columns_at(place)]

    def _columns_at(self, place: Place) -> list[TableColumn]:
        finished, metric = self.finished_at(place), self.layout.metric
        if metric:
            return [TableColumn(place, metric)]
        scenario = next(
            (each.results.scenario for each in finished if each.results.scenario.headline_parts), None
        )
        if scenario and self.layout.split == "test":
            parts = [TableColumn(place, part, is_headline=False) for part in scenario.headline_parts]
            return [*parts, TableColumn(place, scenario.headline)]
        domains = sorted({domain for record in finished for domain in record.results.by_domain or ()})
        metric = finished[0].headline if finished else "accuracy"
        return [
            *(TableColumn(place, metric, domain, is_headline=False) for domain in domains),
            TableColumn(place, metric),
        ]

    @property
    def counted(self) -> list[TableColumn]:
        """The columns of FLIP's "#": one a dataset, or one a domain if there is a single dataset."""
        return (len(self.places) == 1 and [each for each in self.columns if each.domain]) or [
            each for each in self.columns if each.is_headline
        ]

    @cache  # noqa: B019  # a report makes one table, and then the process ends
    def entry(self, row: str, column: TableColumn) -> TableCell:
        entry = TableCell(self.runs(row, column.place))
        finished = [record for record in entry.records if record.is_finished]
        repeats = {(record.seed, record.results.fingerprints["split"]) for record in finished}
        entry.is_mixed = len({record.protocol for record in finished}) > 1 or len(repeats) > len(
            dict(repeats)
        )
        for record in [] if entry.is_mixed else finished:
            figure = self._figure(record, column)
            if figure is not None:
                entry.figures.setdefault(record.seed, figure)  # a repeat of a seed is no new sample
        return entry

    def _figure(self, record: SuiteRun, column: TableColumn) -> float | None:
        scores = dict(record.results) if self.layout.round == "last" else record.round_at(self.layout.round)
        own = (scores.get("by_domain") or {}).get(column.domain) if column.domain else scores.get("metrics")
        return (own or {}).get(column.metric)

    def chance(self, column: TableColumn) -> float | None:
        finished = [record for record in self.finished_at(column.place) if not record.is_unscored]
        chances = [chance for record in finished if (chance := record.chance(column.metric)) is not None]
        is_alike = len({len(record.results.classes) for record in finished}) == 1
        return fmean(chances) if is_alike and chances else None

    def published(self, row: str, column: TableColumn) -> dict[str, Any] | None:
        """Only for the paper's own protocol and backbone, on the whole of its test set."""
        entry = self.entry(row, column)
        if column.domain or column.metric != "accuracy" or not entry.figures:
            return None
        record = next(record for record in entry.records if record.is_finished)
        paper = record.published
        return paper if paper and paper["test_rows"] == record.results.rows.test else None

    def average(self, row: str) -> float | None:
        means = [self.entry(row, column).mean for column in self.columns if column.is_headline]
        return None if None in means or not self.averaged_metric else fmean(mean or 0 for mean in means)

    def wins(self, row: str) -> int:
        pairs = [
            (self.entry(row, each), self.entry(self.reference, each), sign_of(each.metric))
            for each in self.counted
            if self.is_comparable(each.place)
        ]
        return sum(
            own.is_sound and other.is_sound and sign * (own.mean or 0) > sign * (other.mean or 0)
            for own, other, sign in pairs
        )

    def difference(self, row: str, column: TableColumn) -> tuple[float, float | None, int] | None:
        """From the reference, over seeds with the same rows: the mean, its 95% margin, their number."""
        from scipy.stats import t

        own, other = self.entry(row, column), self.entry(self.reference, column)
        seeds = [
            seed
            for seed in own.figures
            if seed in other.figures and own.split_of(seed) == other.split_of(seed)
        ]
        gaps = [own.figures[seed] - other.figures[seed] for seed in seeds]
        if not gaps:
            return None
        margin = t.ppf(0.975, len(gaps) - 1) * stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else None
        return fmean(gaps), margin, len(gaps)
