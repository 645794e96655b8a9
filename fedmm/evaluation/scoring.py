"""The server's side of scoring: what it asks the clients for, and the figures that it makes of their sums."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fedmm.evaluation.breakdown import break_down
from fedmm.evaluation.calibration import Scales
from fedmm.evaluation.intervals import Estimate
from fedmm.evaluation.metrics import describe_answers, measure
from fedmm.evaluation.scenarios import Scenario
from fedmm.evaluation.statistics import Grouping, Request, Statistics

SCORES = ("metrics", "validation", "by_client", "by_domain", "by_site", "answers")
Ask = Callable[[Request], Statistics]
Figures = dict[Grouping, dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Scoring:
    scenario: Scenario
    class_names: Sequence[str]
    metric: str = "accuracy"  # the dataset's headline
    calibrates: bool = False

    def scores(self, ask: Ask) -> dict[str, Any]:
        """A value, or null, for each of SCORES."""
        statistics = ask(Request())
        return self._scores(statistics, _figures(statistics))

    def last_scores(self, ask: Ask) -> dict[str, Any]:
        """In detail, and calibrated. The scales are settled before a test row is looked at."""
        if not self.calibrates:
            return self.in_detail(ask, {}, adapts=True) | {"calibration": None}
        losses = sorted(ask(Request("losses")).losses.items())
        fitted = {pattern: {"scale": own.best_scale(), "rows": own.rows} for pattern, own in losses}
        return self.in_detail(ask, scales_in(fitted), adapts=False) | {"calibration": fitted or None}

    def in_detail(self, ask: Ask, scales: Scales, adapts: bool) -> dict[str, Any]:
        metric = "accuracy" if self.scenario.headline_parts else self.metric
        statistics = ask(Request("details", scales, metric, adapts))
        by, estimates = _figures(statistics), defaultdict[Grouping, dict[str, Estimate]](dict)
        for kind, details in statistics.details.items():
            for name, own in details.items():
                if (score := by[kind][name][metric]) is not None and (own.folds or metric == "accuracy"):
                    estimates[kind][name] = Estimate.of(
                        score, statistics.groups[kind][name], own.folds, metric
                    )
        cases = estimates.pop("case", {})
        for kind, places in estimates.items():
            for name, estimate in places.items():
                by[kind][name]["interval"] = estimate.interval()
        patterns = {
            prefix.rstrip("_") or "all": {
                "interval": cases[prefix].interval() if prefix in cases else None,
                **break_down(statistics.groups["case"][prefix], own, self.class_names),
            }
            for prefix, own in statistics.details.get("case", {}).items()
        }
        headline = self.scenario.headline_estimate(cases)
        return self._scores(statistics, by) | {
            "interval": headline and headline.interval(),
            "by_class": patterns.get("all", {}).get("by_class"),
            "by_pattern": patterns or None,
            "shifts": {
                kind: {name: [*map(list, each.shifts.items())] for name, each in places.items()}
                for kind, places in estimates.items()
            },
        }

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


def scales_in(calibration: dict[str, Any] | None) -> Scales:
    return {pattern: own["scale"] for pattern, own in (calibration or {}).items()}


def _figures(statistics: Statistics) -> Figures:
    statistics.group("case", "")  # even if nobody was scored
    groups = {(kind, name): each for kind, own in statistics.groups.items() for name, each in own.items()}
    by: Figures = defaultdict(dict)
    for (kind, name), figures in zip(groups, measure([*groups.values()]), strict=True):
        by[kind][name] = dict(figures)
    return by
