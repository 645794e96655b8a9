"""From a model and its held-out rows to statistics."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from heapq import nsmallest
from typing import Literal, NamedTuple

from torch import Tensor

from fedmm.data.rows import Row
from fedmm.evaluation.calibration import Losses, losses_at_each_scale, pattern_of, scaled
from fedmm.evaluation.inference import BATCH_SIZE, Inference
from fedmm.evaluation.intervals import fold_of
from fedmm.evaluation.scenarios import HeldOut, Query, Scenario
from fedmm.evaluation.statistics import MOST_MISTAKES, Counts, Details, Grouping, Mistake, Request, Statistics
from fedmm.utils.batching import chunks
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError

MOST_RANKED = 32  # classes of a single-label task; AUROC takes a count for every row and class
LONGEST_QUOTE = 500  # characters
LOG_ODDS_STEP = 0.01


class Answer(NamedTuple):
    labels: tuple[int, ...]
    confidence: float
    chances: Sequence[float]  # of every class, if they are to be ranked
    losses: Sequence[float]  # at every scale, if those are wanted


# Others get no mistakes and no folds, and only rounded probabilities.
Audience = Literal["owner", "others"]
Answers = Mapping[Row, Answer]
Groups = dict[tuple[Grouping, str], Sequence[Query]]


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
        self._groups = lru_cache(maxsize=4)(self._group)  # a common test set comes back in every round

    def evaluate(self, held_out: HeldOut, client: int | None, request: Request) -> Statistics:
        answers: dict[Row, Answer] = {}
        batches = self.batches([held_out], request)
        with progress("Scoring", len(batches), "batch", keep=False) as bar:
            for rows in batches:
                answers.update(zip(rows, self.predict(rows, request), strict=True))
                bar.update()
        return self.count(held_out, answers, client, request)

    def batches(self, held_outs: Iterable[HeldOut], request: Request) -> list[Sequence[Row]]:
        """Each row that is to be predicted, once. The rows of a batch have the same split and candidates."""
        rows = {
            row: grouping == "validation"
            for each in held_outs
            for (grouping, _), queries in self._groups(each, request.wanted).items()
            for row, _ in queries
        }
        alike = defaultdict(list)
        for row, is_validation in rows.items():
            alike[is_validation, self.scenario.candidates(row.label, len(self.class_names))].append(row)
        return [batch for own in alike.values() for batch in chunks(own, BATCH_SIZE)]

    def predict(self, rows: Sequence[Row], request: Request) -> list[Answer]:
        classes, objective, nothing = len(self.class_names), self.objective, [()] * len(rows)
        candidates = self.scenario.candidates(rows[0].label, classes)
        logits = scaled(
            self._logits(rows, candidates), rows, self.inference.method.modalities, request.scales
        )
        labels, sure = objective.decide(chances := objective.probabilities(logits).cpu())
        if self.is_guarded:
            chances = _coarse(chances)
        labels = [tuple(candidates[choice] for choice in own) for own in labels]
        is_ranked = objective.is_multi_label or len(candidates) == classes <= MOST_RANKED
        ranked = chances.tolist() if is_ranked else nothing
        is_calibrating = request.wanted == "losses"
        losses = losses_at_each_scale(logits.cpu(), rows, objective).tolist() if is_calibrating else nothing
        return [Answer(*each) for each in zip(labels, sure.tolist(), ranked, losses, strict=True)]

    def _logits(self, rows: Sequence[Row], candidates: range) -> Tensor:
        if candidates == (taught := self.scenario.taught(len(self.class_names))):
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
        return logits

    def count(self, held_out: HeldOut, answers: Answers, client: int | None, request: Request) -> Statistics:
        statistics, groups = Statistics(), dict(self._groups(held_out, request.wanted))
        if request.wanted == "losses":
            return Statistics(losses=self._losses(groups, held_out, answers))
        if client is not None and held_out.test and held_out.size:
            groups["client", str(client)], statistics.sizes[str(client)] = held_out.test, held_out.size
        is_ranked = self.objective.is_multi_label or not held_out.is_crowded or len(self.class_names) == 2
        detailed = ("case", "site", *["client"] * self.scenario.personalised) * (request.wanted == "details")
        for (grouping, name), own in groups.items():
            queries = [Query(row, weight * held_out.weight) for row, weight in own]
            is_only_its = grouping == "client" or (grouping, name) == ("site", held_out.site)
            repeats = () if is_only_its else held_out.repeats
            counts = statistics.group(grouping, name)
            self._add(counts, queries, answers, is_ranked)
            counts.rows = sum(row.id not in repeats for row, _ in queries)
            if grouping in detailed and queries:
                is_by_rank = is_ranked and request.metric == "auroc"
                details = Details({} if self.is_guarded else self._folds(queries, answers, is_by_rank))
                if grouping == "case":
                    self._describe(details, queries, answers, repeats)
                statistics.details.setdefault(grouping, {})[name] = details
        return statistics

    def _add(self, counts: Counts, queries: Sequence[Query], answers: Answers, is_ranked: bool) -> None:
        counts.is_multi_label = self.objective.is_multi_label
        for row, weight in queries:
            labels, confidence, chances, _ = answers[row]
            if counts.is_multi_label:
                counts.count(1, int(labels == row.labels), weight)
            else:
                counts.answer(row.label, labels[0], confidence, weight)
            if is_ranked:
                counts.rank(row.all_labels, chances, weight)
            elif counts.is_multi_label:
                counts.rank(row.all_labels, [float(label in labels) for label in range(len(chances))], weight)

    def _folds(self, queries: Sequence[Query], answers: Answers, is_ranked: bool) -> dict[int, Counts]:
        members, folds = defaultdict(list), defaultdict[int, Counts](Counts)
        for query in queries:
            members[fold_of(query.row)].append(query)
        for fold, own in members.items():
            self._add(folds[fold], own, answers, is_ranked)
        return dict(folds)

    def _describe(
        self, details: Details, queries: Sequence[Query], answers: Answers, repeats: Container[str]
    ) -> None:
        for label in (label for row, _ in queries if row.id not in repeats for label in row.all_labels):
            details.rows_by_label[label] = details.rows_by_label.get(label, 0) + 1
        wrong = [query for query in queries if answers[query.row].labels != query.row.all_labels]
        for row, weight in wrong if self.objective.is_multi_label else ():
            truth, said = set(row.all_labels), set(answers[row].labels)
            for missed in truth - said:
                line = details.swaps.setdefault(missed, {})
                line |= {label: line.get(label, 0) + weight for label in said - truth}
        if not self.is_guarded:
            rows = (row for row, _ in wrong)
            surest = nsmallest(MOST_MISTAKES, rows, key=lambda row: (-answers[row].confidence, row.id))
            details.keep([self._quote(row, answers[row]) for row in surest])

    def _quote(self, row: Row, answer: Answer) -> Mistake:
        shown = list(filter(row.shows, self.inference.method.modalities))
        image = row.picture.name if "image" in shown else None
        text = self.inference.feed.caption(row)[:LONGEST_QUOTE] if "text" in shown else None
        return Mistake(row.id, image, text, row.all_labels, answer.labels, answer.confidence)

    def _losses(self, groups: Groups, held_out: HeldOut, answers: Answers) -> dict[str, Losses]:
        modalities, losses = self.inference.method.modalities, defaultdict[str, Losses](Losses)
        shown = {(pattern_of(row, modalities), row.id): (row, w) for own in groups.values() for row, w in own}
        for (pattern, row_id), (row, own_weight) in shown.items():
            weight = own_weight * held_out.weight
            sums = [weight * loss for loss in answers[row].losses]
            losses[pattern] += Losses(sums, weight, int(row_id not in held_out.repeats))
        return dict(losses)

    def _group(self, held_out: HeldOut, wanted: str) -> Groups:
        modalities, classes = self.inference.method.modalities, len(self.class_names)
        groups: Groups = {}
        if wanted != "losses":
            cases = self.scenario.cases(held_out.test, modalities, classes)
            groups |= {("case", prefix): case for prefix, case in cases.items()} | _by_place(held_out)
        if held_out.validation:
            cases = {"": held_out.validation}
            cases |= (
                {} if wanted == "scores" else self.scenario.cases(held_out.validation, modalities, classes)
            )
            groups |= {("validation", prefix): case for prefix, case in cases.items()}
        return groups


def _coarse(chances: Tensor) -> Tensor:
    """Each stays on its side of one half."""
    steps = (chances.double().logit(1e-7) / LOG_ODDS_STEP).ceil()
    return ((steps - 0.5) * LOG_ODDS_STEP).sigmoid()


def _by_place(held_out: HeldOut) -> Groups:
    places: dict[tuple[Grouping, str], list[Query]] = defaultdict(list)
    for query in held_out.test:
        domain, site = query.row.domain, query.row.site
        if domain is not None:
            places["domain", domain].append(query)
        if site is not None and (site == held_out.site or site not in held_out.sites):
            places["site", site].append(query)
    return dict(places)
