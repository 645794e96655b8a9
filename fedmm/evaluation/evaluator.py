"""From a model and its held-out rows to statistics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fedmm.data.rows import Row
from fedmm.evaluation.inference import BATCH_SIZE, Inference
from fedmm.evaluation.scenarios import HeldOut, Query, Scenario
from fedmm.evaluation.statistics import Grouping, Statistics
from fedmm.utils.batching import chunks
from fedmm.utils.errors import UserError

MOST_RANKED = 32  # classes of a single-label task; AUROC takes a count for every row and class


class Answer(NamedTuple):
    labels: tuple[int, ...]
    confidence: float
    chances: Sequence[float]  # of every class, if they are to be ranked


Groups = dict[tuple[Grouping, str], Sequence[Query]]


class Evaluator:
    """It scores the model that `inference` has loaded."""

    def __init__(self, inference: Inference, scenario: Scenario, class_names: Sequence[str]) -> None:
        self.inference, self.scenario, self.class_names = inference, scenario, class_names
        self._groups = lru_cache(maxsize=1)(self._group)  # a common test set comes back in every round

    def evaluate(self, held_out: HeldOut, client: int) -> Statistics:
        predictions: dict[Row, Answer] = {}
        for rows in self.batches([held_out]):
            predictions.update(zip(rows, self.predict(rows), strict=True))
        return self.count(held_out, predictions, client)

    def batches(self, held_outs: Iterable[HeldOut]) -> list[Sequence[Row]]:
        """Each row that is to be predicted, once. The rows of a batch have the same candidates."""
        rows = {row: None for each in held_outs for group in self._groups(each).values() for row, _ in group}
        by_candidates = defaultdict(list)
        for row in rows:
            by_candidates[self.scenario.candidates(row.label, len(self.class_names))].append(row)
        return [batch for alike in by_candidates.values() for batch in chunks(alike, BATCH_SIZE)]

    def predict(self, rows: Sequence[Row]) -> list[Answer]:
        classes = len(self.class_names)
        taught, candidates = self.scenario.taught(classes), self.scenario.candidates(rows[0].label, classes)
        if candidates == taught:
            logits = self.inference.logits(rows)
        else:
            self.inference.method.use_classes([self.class_names[label] for label in candidates])
            logits = self.inference.logits(rows)
            self.inference.method.use_classes([self.class_names[label] for label in taught])
        if logits.shape[1:] != (len(candidates),):
            raise UserError(
                f"The method gives logits of shape {list(logits.shape)}. "
                f"Give one for each of {len(candidates)} classes."
            )
        objective = self.inference.feed.objective
        labels, sure = objective.decide(chances := objective.probabilities(logits).cpu())
        is_ranked = objective.is_multi_label or len(candidates) == classes <= MOST_RANKED
        ranked = chances.tolist() if is_ranked else [()] * len(rows)
        labels = [tuple(candidates[choice] for choice in own) for own in labels]
        return [Answer(*each) for each in zip(labels, sure.tolist(), ranked, strict=True)]

    def count(self, held_out: HeldOut, predictions: Mapping[Row, Answer], client: int | None) -> Statistics:
        statistics, groups = Statistics(), dict(self._groups(held_out))
        if client is not None and held_out.test:
            groups["client", str(client)], statistics.sizes[str(client)] = held_out.test, held_out.size
        is_multi_label = self.inference.feed.objective.is_multi_label
        is_ranked = is_multi_label or not held_out.is_crowded or len(self.class_names) == 2
        for (grouping, name), queries in groups.items():
            counts = statistics.group(grouping, name)
            repeats = () if grouping == "client" else held_out.repeats
            counts.is_multi_label = is_multi_label
            for row, own_weight in queries:
                (labels, confidence, chances), weight = predictions[row], own_weight * held_out.weight
                if is_multi_label:
                    counts.count(1, int(labels == row.labels), weight)
                else:
                    counts.answer(row.label, labels[0], confidence, weight)
                if is_ranked:
                    counts.rank(row.all_labels, chances, weight)
                counts.rows += row.id not in repeats
        return statistics

    def _group(self, held_out: HeldOut) -> Groups:
        cases = self.scenario.cases(held_out.test, self.inference.method.modalities, len(self.class_names))
        places: dict[tuple[Grouping, str], list[Query]] = defaultdict(list)
        for query in held_out.test:
            if query.row.domain is not None:
                places["domain", query.row.domain].append(query)
            if query.row.site is not None:
                places["site", query.row.site].append(query)
        groups: Groups = {("case", prefix): case for prefix, case in cases.items()}
        groups.update(places)
        if held_out.validation:
            groups["validation", ""] = held_out.validation
        return groups
