"""Choosing the values of a suite's tuned axes, by validation scores alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from fedmm.evaluation.score_names import sign_of
from fedmm.reporting.suites.layout import ReportLayout
from fedmm.reporting.suites.records import SuiteRun
from fedmm.runs.suite_folder import status_of
from fedmm.utils.errors import UserError, first_few

Labels = tuple[tuple[str, str], ...]
# Candidates are compared on the same validation rows, and by the same score.
SCORING = ("seed", "data.", "metrics", "scenario", "missing.test_", "missing.image_share")
DEALING = ("partition", "federation.clients")  # these weigh the held-out rows of a personalised score
TRAINING_DATA = ("data.shots", "data.shots_per_client", "data.template")


@dataclass(frozen=True)
class TunedValue:
    where: Labels  # on the other axes
    seeds: list[str]  # that it is for, unless that is all of them
    scores: dict[Labels, float]  # of each candidate that finished, on validation
    metric: str = "accuracy"

    @property
    def best(self) -> Labels:
        """Of equals, the first in the grid."""
        return max(self.scores, key=lambda candidate: sign_of(self.metric) * self.scores[candidate])

    def ends(self) -> list[str]:
        """The numeric axes on which a value outside the grid might have been better still."""
        found = []
        for axis, label in self.best if len({*self.scores.values()}) > 1 else ():
            try:
                tried = {float(dict(candidate)[axis]) for candidate in self.scores}
            except (KeyError, ValueError):
                continue
            if len(tried) > 2 and float(label) in {min(tried), max(tried)} - {0}:
                found.append(axis)
        return found


def varied(settings: Sequence[Mapping[str, Any]]) -> set[str]:
    """The keys in which the candidates for one place differ. Some are refused."""
    keys = {key for own in settings for key in own if any(each.get(key) != own[key] for each in settings)}
    is_personalised = any(own["scenario.name"] == "personalised" for own in settings)
    scoring = (*SCORING, *DEALING) if is_personalised else SCORING
    if odd := sorted(key for key in keys if f"{key}.".startswith(scoring) and key not in TRAINING_DATA):
        raise UserError(
            f"{first_few(odd)} cannot be tuned, as that changes the validation rows or how they are scored. "
            "Take its axis out of tune."
        )
    return keys


def tune(records: Sequence[SuiteRun], layout: ReportLayout) -> tuple[list[SuiteRun], list[TunedValue]]:
    """A run for each seed and each place on the other axes, and how they were chosen."""
    layout.check_tuned(list(dict.fromkeys(axis for record in records for axis in record.labels)))
    places: dict[Labels, dict[str, dict[Labels, SuiteRun]]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        pairs = [pair for pair in record.labels.items() if pair[0] != "seed"]
        where, candidate = (
            tuple(p for p in pairs if (p[0] in layout.tune) == is_tuned) for is_tuned in (0, 1)
        )
        places[where][record.labels.get("seed", "")].setdefault(candidate, record)
    chosen, choices = [], []
    for where, by_seed in places.items():
        if not any(candidate for own in by_seed.values() for candidate in own):
            chosen += [record for own in by_seed.values() for record in own.values()]
            continue
        settings = ([each.settings for each in own.values() if each.is_finished] for own in by_seed.values())
        keys = frozenset().union(*map(varied, settings))
        for seeds in _pools(by_seed):
            scores = _scores([by_seed[seed] for seed in seeds], layout)
            metrics = (each.results.metric for each in by_seed[seeds[0]].values() if each.is_finished)
            choice = TunedValue(
                where, seeds if len(seeds) < len(by_seed) else [], scores, next(metrics, "accuracy")
            )
            if scores:
                choices.append(choice)
            for own in map(by_seed.__getitem__, seeds):
                record = own[choice.best] if scores else next(iter(own.values()))
                labels = {axis: label for axis, label in record.labels.items() if axis not in layout.tune}
                labels = labels or {
                    "seed": str(record.seed if record.is_finished else seeds[0])
                }  # or it has no place
                waiting = sum(status_of(each.folder) not in ("finished", "failed") for each in own.values())
                caveat = (
                    f"chosen while {waiting} candidate(s) had not finished" if scores and waiting else None
                )
                chosen.append(replace(record, labels=labels, tuned=keys, caveat=caveat))
    return chosen, choices


def _pools(by_seed: dict[str, dict[Labels, SuiteRun]]) -> list[list[str]]:
    """Seeds choose together only if they have the same test rows. Otherwise one validates on another's."""
    pools = defaultdict(list)
    for seed, own in by_seed.items():
        finished = {candidate: record.results for candidate, record in own.items() if record.is_finished}
        tests = {(each.held_out or {}).get("test", seed) for each in finished.values()}
        pools[frozenset(finished), frozenset(tests)].append(seed)
    return list(pools.values())


def _scores(seeds: Sequence[dict[Labels, SuiteRun]], layout: ReportLayout) -> dict[Labels, float]:
    at = "validation_selected" if layout.round == "validation_selected" else "last"
    scores = {}
    for candidate in (candidate for candidate, record in seeds[0].items() if record.is_finished):
        figures = [own[candidate].validation_score(at) for own in seeds]
        if None in figures:
            record = seeds[figures.index(None)][candidate]
            advice = "Train with data.val_fraction=0.2."
            if record.results.rows.validation:
                advice = f"Its {record.headline} is null on those rows. Set another data.metric."
            raise UserError(f"{record.folder} has no validation score to tune by. {advice}")
        scores[candidate] = fmean(figure or 0 for figure in figures)
    return scores
