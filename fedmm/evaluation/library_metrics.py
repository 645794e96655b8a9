"""Further scores, by metrics of the `evaluate` library. They need each row's label and answer."""

import inspect
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose, isfinite
from typing import Any

from fedmm.evaluation.library_inputs import Column, Labelling
from fedmm.evaluation.library_loading import describe, load_module
from fedmm.evaluation.metric_entries import Entry, MetricEntry
from fedmm.evaluation.metrics import METRICS, Scores
from fedmm.evaluation.score_names import sign_of
from fedmm.evaluation.statistics import RowAnswers, RowsWanted
from fedmm.utils.errors import UserError, suggestion

TAKEN = (*METRICS, "rows", "harmonic_mean", "interval", "client", "size")  # by our own figures
OTHER_CONFIGS = ("multiclass", "multilist")  # the library's names for those that take lists


class LibraryMetric:
    """It is tried on made-up rows at once, which shows the scores that it gives, or why it gives none."""

    def __init__(self, entry: MetricEntry, labelling: Labelling) -> None:
        self.entry, self.labelling = entry, labelling
        self.module, self.columns = _suitable_module(entry, labelling)
        parameters = inspect.signature(self.module._compute).parameters
        self.takes_weights = "sample_weight" in parameters
        defaults = {name: each.default for name, each in parameters.items() if name not in entry.arguments}
        self.chosen = _sound_arguments(defaults, labelling)
        try:
            tried = self._compute(labelling.made_up_rows(self.needs_probabilities))
        except Exception as error:  # a script may raise anything
            raise UserError(
                f"The metric {entry.title} fails on rows with {labelling} ({describe(error)}). "
                "Its arguments go beside its name, as in {name: f1, average: macro}."
            ) from error
        self.keys, self.signs = list(tried), self._signs(tried)
        if not self.keys:
            raise UserError(
                f"The metric {entry.title} gives no single number, and lists and texts are no scores. "
                "Give it an argument such as `average: macro`, or leave it out."
            )

    @property
    def needs_probabilities(self) -> bool:
        return any(column.source == "chances" for column in self.columns.values())

    def _signs(self, with_mistakes: Scores) -> dict[str, int]:
        """By key, 1 if right answers raise the score and -1 if they lower it. Some cannot be told."""
        perfect: Scores = {}
        rows = self.labelling.made_up_rows(self.needs_probabilities, with_mistakes=False)
        with suppress(Exception):  # as when it divides by the number of mistakes
            perfect = self._compute(rows)
        return {
            key: 1 if best > worse else -1
            for key, worse in with_mistakes.items()
            if worse is not None and (best := perfect.get(key)) is not None and not isclose(best, worse)
        }

    def name_of(self, key: str, ours: Collection[str]) -> str:
        """What that score is called among the run's. Reports go by the name alone, so it must not mislead."""
        name, alias = key, self.entry.alias
        if alias:
            name = alias if len(self.keys) == 1 else f"{alias}_{key}"
        name = re.sub(r"\W+", "_", name)
        if name in ours:
            name = f"evaluate_{name}"
        if f"_{name}".endswith("_only_rows"):  # reports find the inputs by this ending
            name = f"{name}_score"
        if self.signs.get(key, sign_of(name)) != sign_of(name):
            name += "_loss" if self.signs[key] < 0 else "_gain"
        return name

    def measure(self, rows: RowAnswers) -> tuple[Scores, str | None]:
        """By its own keys, with anything that a reader of these scores must know."""
        title = self.entry.title
        if self.needs_probabilities and not rows.chances:
            return {}, f"{title} is null, as the probabilities of so many clients' own models are not kept."
        is_weighted = not isclose(min(rows.weights), max(rows.weights))
        weights = {"sample_weight": rows.weights} if is_weighted and self.takes_weights else {}
        try:
            scores = self._compute(rows, **weights)
        except Exception as error:  # as when a few rows lack a class, which must not cost the run
            # Its message may quote rows, so it is not stored.
            return {}, f"{title} is null on some sets of rows, where it raised {type(error).__name__}."
        if is_weighted and not self.takes_weights:
            return scores, f"{title} takes no sample_weight, so it ignores the weights of rows and clients."
        return scores, None

    def _compute(self, rows: RowAnswers, **weights: Any) -> Scores:
        inputs = {name: self.labelling.values(column, rows) for name, column in self.columns.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # or each small set of rows would warn, in every round
            result = self.module.compute(**inputs, **self.chosen, **self.entry.arguments, **weights)
        if not isinstance(result, Mapping):
            result = {self.entry.title.removesuffix(".py"): result}
        return dict(_numbers(result))


def _suitable_module(entry: MetricEntry, labelling: Labelling) -> tuple[Any, dict[str, Column]]:
    """In the config that the entry names, or else in the first whose features these rows can fill."""
    first = load_module(entry, entry.config_name)
    if columns := labelling.columns_for(first.features):
        return first, columns
    others = ("multilabel", "multilist") if labelling.is_multi_label else OTHER_CONFIGS
    for config_name in () if entry.config_name else others:
        with suppress(UserError):  # it has no such config
            module = load_module(entry, config_name)
            if columns := labelling.columns_for(module.features):
                return module, columns
    raise UserError(
        f"The metric {entry.title} takes {first.features}, which rows with {labelling} cannot give. "
        "They give references and predictions as labels, and float predictions or prediction_scores as "
        "probabilities. Several labels need lists, and so do the probabilities of over two classes."
    )


def _sound_arguments(defaults: Mapping[str, Any], labelling: Labelling) -> dict[str, str]:
    """In place of the library's defaults that suit only two classes, or give a score for each label."""
    if labelling.is_binary:
        return {}
    chosen = {}
    average = defaults.get("average", "")
    if average == "binary" or (average is None and labelling.is_multi_label):
        chosen["average"] = "macro"
    if defaults.get("multi_class") == "raise" and not labelling.is_multi_label:
        chosen["multi_class"] = "ovr"
    return chosen


def _numbers(result: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float | None]]:
    """One that is not finite is null. Lists and texts are left out."""
    for key, value in result.items():
        if getattr(value, "ndim", None) == 0:  # NumPy's or torch's
            value = value.item()
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}_")
        elif value is None or isinstance(value, int | float):
            yield f"{prefix}{key}", float(value) if value is not None and isfinite(value) else None


@dataclass(frozen=True)
class LibraryMetrics:
    """All that a run's settings list. There may be none."""

    # Each with its own keys, by the names that they have among the run's scores.
    metrics: Sequence[tuple[LibraryMetric, Mapping[str, str]]] = ()

    @classmethod
    def load(
        cls, entries: Sequence[Entry], labelling: Labelling, prefixes: Sequence[str]
    ) -> "LibraryMetrics":
        """`prefixes` are those of the scored cases, under none of which two scores may have one name."""
        ours = {prefix + name for prefix in prefixes for name in TAKEN}
        taken, metrics = set(ours), []
        for entry in map(MetricEntry.of, entries):
            metric, keys = LibraryMetric(entry, labelling), {}
            for key in metric.keys:
                name = metric.name_of(key, ours)
                prefixed = {prefix + name for prefix in prefixes}
                if prefixed & taken:
                    raise UserError(
                        f"{entry.title} gives the score '{name}', and that name is in use. "
                        f"Give it another, as in {{name: {entry.title}, as: other_{name}}}."
                    )
                taken |= prefixed
                keys[name] = key
            metrics.append((metric, keys))
        return cls(metrics)

    @property
    def names(self) -> list[str]:
        return [name for _, keys in self.metrics for name in keys]

    @property
    def rows_wanted(self) -> RowsWanted:
        if not self.metrics:
            return None
        return "probabilities" if any(each.needs_probabilities for each, _ in self.metrics) else "labels"

    def require_score(self, headline: str) -> None:
        known = [*(name for name in METRICS if name != "calibration_error"), *self.names]
        if headline not in known:
            raise UserError(
                f"data.metric is '{headline}', which no metric gives. {suggestion(headline, known)}"
            )

    def describe(self) -> list[str]:
        """What each is called among the scores, and any argument that was chosen for it."""
        lines = []
        for metric, keys in self.metrics:
            chosen = "".join(f", with {name}={value}" for name, value in metric.chosen.items())
            lines.append(f"Metric {metric.entry.title}{chosen}: gives {', '.join(keys)}.")
        return lines

    def measure(self, rows: RowAnswers | None) -> tuple[Scores, list[str]]:
        """A value, or null, for each of `names`; and warnings about them."""
        scores: Scores = dict.fromkeys(self.names)
        remarks = []
        if rows and rows.labels:
            for metric, keys in self.metrics:
                own, remark = metric.measure(rows)
                scores |= {name: own.get(key) for name, key in keys.items()}
                if remark:
                    remarks.append(f"The metric {remark}")
        return scores, remarks
