"""The server's side of scoring: what it asks the clients for, and the figures that it makes of their sums."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fedmm.evaluation.breakdown import break_down
from fedmm.evaluation.calibration import Scales
from fedmm.evaluation.intervals import Estimate
from fedmm.evaluation.library_metrics import LibraryMetrics
from fedmm.evaluation.metrics import METRICS, describe_answers, measure
from fedmm.evaluation.scenarios import Scenario
from fedmm.evaluation.score_names import usual_metric
from fedmm.evaluation.statistics import Counts, Grouping, Mistake, Request, Statistics
from fedmm.task import Task

SCORES = ("metrics", "validation", "by_client", "by_domain", "by_site", "answers")
Ask = Callable[[Request], Statistics]
Figures = dict[Grouping, dict[str, dict[str, Any]]]


class Scored(NamedTuple):
    record: dict[str, Any]  # figures, which may be stored and handed on
    mistakes: dict[str, list[Mistake]]  # by the metrics' prefix. They quote rows, so they stay apart


@dataclass(frozen=True)
class Scoring:
    scenario: Scenario
    task: Task
    calibrates: bool = False
    library: LibraryMetrics = field(default_factory=LibraryMetrics)

    @property
    def headline(self) -> str:
        """The score to report: the task's metric, unless the scenario makes one of several."""
        return self.scenario.headline if self.scenario.headline_parts else self.task.metric

    def scores(self, ask: Ask) -> dict[str, Any]:
        """A value, or null, for each of SCORES."""
        statistics = self._with_every_case(ask(Request(rows=self.library.rows_wanted)), ["case"])
        by, _ = _figures(statistics, self.library)
        return self._scores(statistics, by)

    def last_scores(self, ask: Ask) -> Scored:
        """In detail, and calibrated. The scales are settled before a test row is looked at."""
        fitted = {}
        if self.calibrates:
            losses = sorted(ask(Request("losses")).losses.items())
            fitted = {pattern: {"scale": own.best_scale(), "rows": own.rows} for pattern, own in losses}
        scales = {pattern: own["scale"] for pattern, own in fitted.items()}
        record, mistakes = self.in_detail(ask, scales, adapts=not self.calibrates)
        return Scored(record | {"calibration": fitted or None}, mistakes)

    def in_detail(self, ask: Ask, scales: Scales, adapts: bool) -> Scored:
        metric = "accuracy" if self.scenario.headline_parts else self.task.metric
        has_intervals = metric in METRICS
        if not has_intervals:  # the usual metric's shifts still serve to compare sites
            metric = usual_metric(self.task.objective.is_multi_label)
        request = Request("details", scales, metric, adapts, self.library.rows_wanted)
        statistics = self._with_every_case(ask(request), ["case", "validation"])
        by, remarks = _figures(statistics, self.library)
        estimates = defaultdict[Grouping, dict[str, Estimate]](dict)
        for kind, details in statistics.details.items():
            for name, own in details.items():
                score = by[kind][name][metric]
                if score is not None and (own.folds or metric == "accuracy"):
                    estimates[kind][name] = Estimate.of(
                        score, statistics.groups[kind][name], own.folds, metric
                    )
        cases = estimates.pop("case", {})
        if has_intervals:
            for kind, places in estimates.items():
                for name, estimate in places.items():
                    by[kind][name]["interval"] = estimate.interval()
        else:
            cases = {}
        patterns = {
            prefix.rstrip("_") or "all": {
                "interval": cases[prefix].interval() if prefix in cases else None,
                **break_down(statistics.groups["case"][prefix], own, self.task.class_names),
            }
            for prefix, own in statistics.details.get("case", {}).items()
        }
        headline = self.scenario.headline_estimate(cases)
        record = self._scores(statistics, by) | {
            "interval": headline and headline.interval(),
            "by_class": patterns.get("all", {}).get("by_class"),
            "by_pattern": patterns or None,
            "metric_warnings": remarks,
            "shifts": {
                kind: {name: [*map(list, each.shifts.items())] for name, each in places.items()}
                for kind, places in estimates.items()
            },
        }
        return Scored(
            record, {prefix: own.mistakes for prefix, own in statistics.details.get("case", {}).items()}
        )

    def _with_every_case(self, statistics: Statistics, groupings: Sequence[Grouping]) -> Statistics:
        """A case with no rows has null figures, even where a masked sum has left it out."""
        cases = self.scenario.cases([], self.task.modalities, len(self.task.class_names))
        for grouping in groupings:
            if groups := statistics.groups.get(grouping):
                statistics.groups[grouping] = {name: Counts() for name in cases} | groups
        return statistics

    def _scores(self, statistics: Statistics, by: Figures) -> dict[str, Any]:
        metrics, validation = (
            {prefix + name: value for prefix, own in by[kind].items() for name, value in own.items()}
            for kind in ("case", "validation")
        )
        clients = [{"client": int(k), "size": statistics.sizes[k], **own} for k, own in by["client"].items()]
        return {
            "metrics": self.scenario.with_headline(metrics),
            "validation": validation or None,
            "by_client": sorted(clients, key=lambda own: own["client"]) or None,
            "by_domain": dict(sorted(by["domain"].items())) or None,
            "by_site": dict(sorted(by["site"].items())) or None,
            "answers": {
                prefix + name: value
                for prefix, counts in statistics.groups["case"].items()
                if counts.confusion
                for name, value in describe_answers(counts).items()
            },
        }


def _figures(statistics: Statistics, library: LibraryMetrics) -> tuple[Figures, list[str]]:
    """With any warnings about the library's scores."""
    statistics.group("case", "")  # even if nobody was scored
    groups = {(kind, name): each for kind, own in statistics.groups.items() for name, each in own.items()}
    by: Figures = defaultdict(dict)
    remarks: list[str] = []
    for (kind, name), figures in zip(groups, measure([*groups.values()]), strict=True):
        further, own_remarks = library.measure(groups[kind, name].answered)
        by[kind][name] = figures | further
        remarks += own_remarks
    return by, list(dict.fromkeys(remarks))
