"""From a model's answers on an evaluation set, to statistics."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import Any, NamedTuple

import numpy as np

from fedmm.data.rows import Picture
from fedmm.evaluation.calibration import Losses, pattern_of
from fedmm.evaluation.evaluation_set import EvaluationSet, RowGroup
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.intervals import fold_of
from fedmm.evaluation.statistics import MOST_MISTAKES, MOST_PAIRED, Counts, Details, Mistake, RowAnswers
from fedmm.evaluation.tally import WIDTH, Cells

LONGEST_QUOTE = 500  # characters


class Answers(NamedTuple):
    """Arrays, with an entry for each row."""

    said: Any  # its label; or, with several labels a row, a yes or no for each
    confidence: Any
    chances: Any  # of every class, with several labels a row or if they are wanted
    levels: Any  # of every class's probability, if they are to be ranked
    losses: Any  # at every scale, if those are wanted

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts else cls(*np.empty((5, 0)))

    def labels(self, place: int) -> tuple[int, ...]:
        said = self.said[place]
        return tuple(np.flatnonzero(said).tolist()) if said.ndim else (int(said),)


@dataclass(frozen=True)
class Counting:
    evaluation_set: EvaluationSet
    answers: Answers
    inference: Inference

    @property
    def is_multi_label(self) -> bool:
        return self.inference.feed.objective.is_multi_label

    def counts(self, group: RowGroup, is_ranked: bool) -> Counts:
        counts, (places, weights) = Counts(is_multi_label=self.is_multi_label), group
        if not len(places):
            return counts
        targets, said = self.evaluation_set.targets[places], self.answers.said[places]
        if self.is_multi_label:
            holds = targets > 0
            counts.answer_several(holds, said, weights)
            if is_ranked:  # if not, it is a fold, of which only the decisions are read
                counts.bin(holds, self.answers.chances[places], weights)
                counts.rank(holds, self.answers.levels[places], weights)
            return counts
        counts.answer(targets, said, self.answers.confidence[places], weights)
        if is_ranked and (classes := self.answers.levels.shape[1]):
            counts.rank(targets[:, None] == np.arange(classes), self.answers.levels[places], weights)
        return counts

    def row_answers(self, group: RowGroup, with_chances: bool) -> RowAnswers:
        labels, said = self.evaluation_set.targets[group.places], self.answers.said[group.places]
        chances = self.answers.chances[group.places].tolist() if with_chances else []
        return RowAnswers(
            labels.astype(int).tolist(), said.astype(int).tolist(), chances, group.weights.tolist()
        )

    def new_rows(self, group: RowGroup, repeats: Container[str]) -> Any:
        """The places of the rows that no earlier client is scored on."""
        if not repeats:
            return group.places
        return [place for place in group.places.tolist() if self.evaluation_set.rows[place].id not in repeats]

    def folds(self, group: RowGroup, is_ranked: bool) -> dict[int, Counts]:
        folds = np.array([fold_of(self.evaluation_set.rows[place]) for place in group.places.tolist()])
        return {
            fold: self.counts(group.part(folds == fold), is_ranked) for fold in dict.fromkeys(folds.tolist())
        }

    def describe(self, details: Details, group: RowGroup, repeats: Container[str], is_guarded: bool) -> None:
        rows, answers = self.evaluation_set.rows, self.answers
        details.rows_by_label |= Counter(
            label for place in self.new_rows(group, repeats) for label in rows[place].all_labels
        )
        if self.is_multi_label:
            swaps = self._swaps(group)
            details.swaps.add(swaps.heaviest(MOST_PAIRED**2) if is_guarded else swaps)
        if not is_guarded:
            wrong = group.places[~self._is_right(group.places)].tolist()
            surest = nsmallest(MOST_MISTAKES, wrong, key=lambda at: (-answers.confidence[at], rows[at].id))
            details.keep([*map(self._quote, surest)])

    def losses(self, groups: Iterable[RowGroup], repeats: Container[str]) -> dict[str, Losses]:
        rows, modalities = self.evaluation_set.rows, self.inference.method.modalities
        shown = {
            (pattern_of(rows[place], modalities), rows[place].id): (place, weight)
            for places, weights in groups
            for place, weight in zip(places.tolist(), weights.tolist(), strict=True)
        }
        losses = defaultdict[str, Losses](Losses)
        for (pattern, row_id), (place, weight) in shown.items():
            sums = (weight * self.answers.losses[place]).tolist()
            losses[pattern] += Losses(sums, weight, int(row_id not in repeats))
        return dict(losses)

    def _swaps(self, group: RowGroup) -> Cells:
        holds, said = self.evaluation_set.targets[group.places] > 0, self.answers.said[group.places]
        missed, wrongly = holds & ~said, said & ~holds
        keys, weights = [np.empty(0, np.int64)], [np.empty(0)]
        for label in np.flatnonzero(missed.any(0)):
            rows = np.flatnonzero(missed[:, label])
            line = np.einsum("r,rc->c", group.weights[rows], wrongly[rows])
            given = np.flatnonzero(line)
            keys.append(label * WIDTH + given)
            weights.append(line[given])
        return Cells(np.concatenate(keys), np.concatenate(weights))

    def _is_right(self, places: Any) -> Any:
        return (
            (self.evaluation_set.targets[places] == self.answers.said[places]).reshape(len(places), -1).all(1)
        )

    def _quote(self, place: int) -> Mistake:
        row, answers = self.evaluation_set.rows[place], self.answers
        shown = list(filter(row.is_available, self.inference.method.modalities))
        image = row.picture.name if "image" in shown else None
        text = self.inference.feed.caption(row)[:LONGEST_QUOTE] if "text" in shown else None
        if row.is_record:
            image = row.pictures[0].name if row.pictures else None
            worded = {name: own for name, own in row.values.items() if not isinstance(own, Picture)}
            parts = (
                f"{name}: {own if isinstance(own, str) else ' '.join(own):.{LONGEST_QUOTE}}"
                for name, own in worded.items()
            )
            text = "; ".join(parts)[: 4 * LONGEST_QUOTE] or None
        confidence = float(answers.confidence[place])
        return Mistake(row.id, image, text, row.all_labels, answers.labels(place), confidence)
