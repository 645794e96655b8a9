"""From a model and its held-out rows to statistics."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
from torch import Tensor

from fedmm.encoders.inputs import Batch
from fedmm.evaluation.calibration import losses_at_each_scale, scaled
from fedmm.evaluation.counting import Answers, Counting
from fedmm.evaluation.decisions import decide
from fedmm.evaluation.evaluation_set import EvaluationSet, Lists
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.levels import MOST_RANKED, CoarseLevels, exact_levels, rounded
from fedmm.evaluation.scenarios import HeldOut, Scenario
from fedmm.evaluation.statistics import Details, Request, Statistics
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError

# Others get no mistakes, folds or rows, only rounded probabilities, and only the commonest swaps.
Audience = Literal["owner", "others"]


class Evaluator:
    """It scores the model that `inference` has loaded."""

    def __init__(
        self,
        inference: Inference,
        scenario: Scenario,
        class_names: Sequence[str],
        audience: Audience = "owner",
    ) -> None:
        self.inference, self.scenario, self.class_names = inference, scenario, class_names
        self.objective, self.is_guarded = inference.feed.objective, audience == "others"
        # A common test set comes back in every round.
        self._evaluation_set = lru_cache(maxsize=4)(
            partial(EvaluationSet, inference, scenario, len(class_names))
        )

    def evaluate(self, held_out: HeldOut, client: int | None, request: Request) -> Statistics:
        evaluation_set = self.evaluation_set([held_out], request)
        answers = Answers.joined(self.predict(evaluation_set, range(len(evaluation_set.batches)), request))
        return self.count(evaluation_set, answers, held_out, client, request)

    def evaluation_set(self, held_outs: Iterable[HeldOut], request: Request) -> EvaluationSet:
        return self._evaluation_set(tuple(dict.fromkeys(map(Lists.of, held_outs))), request.wanted)

    def predict(
        self, evaluation_set: EvaluationSet, batches: Sequence[int], request: Request
    ) -> list[Answers]:
        answers = []
        with progress("Scoring", len(batches), "batch", keep=False) as bar:
            for number in batches:
                answers.append(self._answer(evaluation_set, number, request))
                bar.update()
        return answers

    def _answer(self, evaluation_set: EvaluationSet, number: int, request: Request) -> Answers:
        rows, classes, objective = evaluation_set.batches[number], len(self.class_names), self.objective
        candidates = self.scenario.candidates(rows[0].label, classes)
        logits = self._logits(evaluation_set.batch(number), candidates)
        calibrated = scaled(logits, rows, self.inference.method.modalities, request.scales)
        chances, said, sure = decide(self.inference.method, objective, rows, logits, calibrated)
        is_ranked = objective.is_multi_label or len(candidates) == classes <= MOST_RANKED
        nothing = np.empty((len(rows), 0))
        kept = nothing
        if objective.is_multi_label:
            kept = (rounded(chances) if self.is_guarded else chances).numpy()
        elif request.rows == "probabilities":  # a class that is no candidate has none
            kept = np.pad(chances.numpy(), ((0, 0), (candidates.start, classes - candidates.stop)))
        return Answers(
            said.numpy() if objective.is_multi_label else candidates.start + said.numpy(),
            sure.numpy().astype(float),
            kept,
            self._levels(chances) if is_ranked else nothing,
            losses_at_each_scale(calibrated.cpu(), rows, objective).double().numpy()
            if request.wanted == "losses"
            else nothing,
        )

    def _levels(self, chances: Tensor) -> Any:
        return (
            CoarseLevels(len(self.class_names)).of(chances)
            if self.is_guarded
            else exact_levels(chances.numpy())
        )

    def _logits(self, batch: Batch, candidates: range) -> Tensor:
        method = self.inference.method
        taught = self.scenario.taught(len(self.class_names))
        if candidates == taught:
            logits = self.inference.run(method, batch)
        else:
            method.use_classes([self.class_names[label] for label in candidates])
            logits = self.inference.run(method, batch)
            method.use_classes([self.class_names[label] for label in taught])
        if logits.shape[1:] != (len(candidates),):
            raise UserError(
                f"The method gives logits of shape {list(logits.shape)}. "
                f"Give one for each of {len(candidates)} classes."
            )
        return logits

    def count(
        self,
        evaluation_set: EvaluationSet,
        answers: Answers,
        held_out: HeldOut,
        client: int | None,
        request: Request,
    ) -> Statistics:
        statistics, counting, groups = (
            Statistics(),
            Counting(evaluation_set, answers, self.inference),
            evaluation_set.groups(held_out),
        )
        if request.wanted == "losses":
            return Statistics(losses=counting.losses(groups.values(), held_out.repeats))
        if client is not None and held_out.test and held_out.size:
            groups["client", str(client)], statistics.sizes[str(client)] = groups["case", ""], held_out.size
        is_ranked = self.objective.is_multi_label or not held_out.is_crowded or len(self.class_names) == 2
        detailed: tuple[str, ...] = ()
        if request.wanted == "details":
            detailed = ("case", "site", "client") if self.scenario.personalised else ("case", "site")
        for (grouping, name), group in groups.items():
            is_only_its = grouping == "client" or (grouping, name) == ("site", held_out.site)
            repeats = () if is_only_its else held_out.repeats
            counts = statistics.groups.setdefault(grouping, {})[name] = counting.counts(group, is_ranked)
            counts.rows = len(counting.new_rows(group, repeats))
            if request.rows and not self.is_guarded and len(group.places):
                counts.answered = counting.row_answers(group, is_ranked and request.rows == "probabilities")
            if grouping in detailed and len(group.places):
                is_by_rank = is_ranked and request.metric == "auroc"
                details = Details({} if self.is_guarded else counting.folds(group, is_by_rank))
                if grouping == "case":
                    counting.describe(details, group, repeats, self.is_guarded)
                statistics.details.setdefault(grouping, {})[name] = details
        return statistics
