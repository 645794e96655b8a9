"""Sites that are scored on made-up logits, with no model."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch

from fedmm.data.objectives import objective_for
from fedmm.data.rows import MODALITIES, Picture, Row
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.scenarios import Global, HeldOut, Query
from fedmm.evaluation.scoring import Scoring
from fedmm.evaluation.statistics import Statistics

SITES = 3


class MadeUp:
    """Every third row is for validation. Some rows came with no text, and none with no image."""

    def __init__(self, classes, is_multi_label, rows=180, kind=Global, metric="macro_f1", usual=-1.5):
        rng, self.objective = np.random.default_rng(0), objective_for(classes, is_multi_label)
        self.rows = [self._row(number, rng) for number in range(rows)]
        self.holds = self.objective.membership(self.objective.targets(self.rows)).bool().numpy()
        self.logits = torch.tensor(rng.normal(usual, 1.5, (rows, classes)) + 2.5 * self.holds).float()
        self.weights, self.is_test = rng.uniform(0.5, 2, rows), np.arange(rows) % 3 > 0
        self.scenario, self.thresholds = kind(kind.Options(name="any")), None
        names = [f"c{label}" for label in range(classes)]
        task = SimpleNamespace(class_names=names, modalities=MODALITIES, metric=metric)
        self.scoring = Scoring(self.scenario, task, calibrates=True)

    def _row(self, number, rng):
        """Of several labels, every row has the first."""
        row = Row.of(str(number), Picture("picture", bytes), ["words"] * (number % 5 > 0))
        labels = rng.integers(self.objective.classes, size=2).tolist()
        own = tuple(sorted({0, *labels})) if self.objective.is_multi_label else None
        return replace(row, label=labels[0], labels=own, site=str(number // 3 % SITES))

    def replies(self, request, audience="others"):
        inference = SimpleNamespace(
            method=SimpleNamespace(modalities=MODALITIES, thresholds=lambda: self.thresholds),
            feed=SimpleNamespace(
                objective=self.objective, fixed=lambda rows: lambda: rows, caption=lambda _: ""
            ),
            run=lambda _, rows: self.logits[[int(row.id) for row in rows]],
        )
        evaluator = Evaluator(inference, self.scenario, self.scoring.task.class_names, audience)
        for site in range(SITES):
            test, validation = [], []
            for row, weight, is_test in zip(self.rows, self.weights, self.is_test, strict=True):
                if row.site == str(site):
                    (test if is_test else validation).append(Query(row, weight))
            yield evaluator.evaluate(HeldOut(test, validation, size=10, site=str(site)), site, request)

    def added(self, request, audience="others"):
        total = Statistics()
        for reply in self.replies(request, audience):
            total += reply
        return total

    def exact(self, request):
        return self.added(request, "owner")


def leaves(value, path=()):
    """Nested figures as one dictionary, which pytest.approx can compare."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, each in items for key, leaf in leaves(each, (*path, name)).items()}
