"""Counting the work of a run's rounds, without doing any."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil

from fedmm.assembly.parties import aggregator_for, personal_model_for
from fedmm.assembly.simulating import held_out_rows
from fedmm.completion.outcomes import Completion
from fedmm.config.schema import Config
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.data.units import without_repeats
from fedmm.evaluation.evaluation_set import EvaluationSet, Lists
from fedmm.evaluation.inference import Inference
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.aggregators.base import private_names
from fedmm.federation.server import drawn_for, round_context
from fedmm.method import BaseMethod, Method, RoundContext

Phase = tuple[object, ...]  # exchanges of one phase cost the same for each step and row


@dataclass
class PhaseWork:
    """Totals over the exchanges of a phase."""

    exchanges: int = 0
    clients: int = 0
    steps: int = 0
    batches: int = 0
    rows: int = 0


@dataclass
class Schedule:
    phases: dict[Phase, PhaseWork] = field(default_factory=lambda: defaultdict(PhaseWork))
    owners: list[int] = field(default_factory=list)  # after each round, the clients with tensors of their own
    models_scored: int = 0
    rows_scored: int = 0
    sets_scored: int = 0  # that get scores of their own: each pattern, site, domain and client
    most_drawn: int = 0


def rows_of_trainers(config: Config, data: FederatedData) -> Sequence[Sequence[Row]]:
    return [data.train] if aggregator_for(config).training_mode == "centralised" else data.clients


def exchanges_of(config: Config, method: BaseMethod) -> Iterator[list[tuple[Phase, RoundContext]]]:
    """Each round's. A method's stages are told apart by the flags that `enter_round` sets on it."""
    rounds = method.plan_rounds(config.federation.rounds)
    for number in range(1, rounds + 1):
        context = round_context(number, rounds, config.optim, config.seed)
        method.enter_round(context)
        flags = {name for name, value in vars(method).items() if value is True} - {"training"}
        is_survey = method.surveys_first and number == 1
        yield [
            ((exchange, is_survey, *sorted(flags)), replace(context, exchange=exchange))
            for exchange in range(method.exchanges_in(context))
        ]


def descends(method: BaseMethod, context: RoundContext) -> bool:
    """Whether clients take gradient steps in this exchange. If not, they pass over their rows once."""
    return method.takes_steps and not method.is_closing(context)


def schedule_of(
    config: Config, inference: Inference, scoring: Scoring, completion: Completion, rounds_done: int
) -> Schedule:
    method, aggregator, schedule = inference.method, aggregator_for(config), Schedule()
    sizes = [
        len(without_repeats(rows) if method.counts_copies_once else rows)
        for rows in rows_of_trainers(config, completion.after)
    ]
    personal = personal_model_for(config, method, aggregator)
    keeps_tensors = personal == "local" or bool(private_names(method, aggregator))
    adapts = personal == "adapted" and isinstance(method, Method) and method.adapts
    scorer, owners = _ScoredRows(config, inference, scoring, completion), set[int]()

    for number, exchanges in enumerate(exchanges_of(config, method), 1):
        drawn = drawn_for(number, method, config.federation, len(sizes), config.seed)
        drawn = [client for client in drawn if sizes[client]]
        if adapts:
            owners.update(range(len(completion.after.clients)))
        elif keeps_tensors:
            owners.update(drawn)
        if number <= rounds_done:
            continue
        schedule.owners.append(len(owners))
        schedule.most_drawn = max(schedule.most_drawn, len(drawn))
        for phase, context in exchanges:
            _count(schedule.phases[phase], [sizes[each] for each in drawn], config, descends(method, context))

        requests = ["scores"] if number % config.federation.score_every == 0 else []
        if number == method.plan_rounds(config.federation.rounds):
            requests = ["losses", "details"] if scoring.calibrates else ["details"]
        for wanted in requests:
            rows = scorer.by_model(owners, wanted)
            schedule.models_scored += len(rows)
            schedule.rows_scored += sum(rows)
            schedule.sets_scored += scorer.sets(
                wanted, by_client=bool(owners) or scoring.scenario.personalised
            )
        if adapts and requests:  # taken to be one pass over the training rows
            schedule.rows_scored += sum(sizes)
    return schedule


def _count(work: PhaseWork, sizes: Sequence[int], config: Config, takes_steps: bool) -> None:
    epochs = config.federation.local_epochs
    work.exchanges += 1
    work.clients += len(sizes)
    work.rows += sum(sizes) * (epochs if takes_steps else 1)
    if takes_steps:
        batches = [ceil(size / config.optim.batch_size) for size in sizes]
        work.batches += epochs * sum(batches)
        work.steps += epochs * sum(ceil(count / config.optim.accumulation) for count in batches)


class _ScoredRows:
    def __init__(
        self, config: Config, inference: Inference, scoring: Scoring, completion: Completion
    ) -> None:
        held_out, common = held_out_rows(config, completion)
        self.own, self.common = [*map(Lists.of, held_out)], Lists.of(common)
        classes = len(scoring.task.class_names)
        self._set_of = cache(
            lambda lists, wanted: EvaluationSet(inference, scoring.scenario, classes, [lists], wanted)
        )

    def count(self, lists: Lists, wanted: str) -> int:
        return len(self._set_of(lists, wanted).rows)

    def sets(self, wanted: str, by_client: bool) -> int:
        if wanted == "losses":
            return 0
        groups = self._set_of(self.common, wanted).groups(self.common.held_out)
        clients = sum(bool(lists.held_out.test and lists.held_out.size) for lists in self.own)
        return by_client * clients + sum(bool(len(group.places)) for group in groups.values())

    def by_model(self, owners: set[int], wanted: str) -> list[int]:
        """How many rows each model predicts. Clients with no tensors of their own share the aggregate."""
        rows = [self.count(self.own[client], wanted) for client in owners]
        others = {lists for client, lists in enumerate(self.own) if client not in owners}
        if others:
            each_apart = sum(self.count(lists, wanted) for lists in others)
            rows.append(min(each_apart, self.count(self.common, wanted)))
        return rows
