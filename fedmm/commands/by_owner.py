"""Scoring rows as `fedmm predict` would answer them, and counting those that the model finds unfamiliar."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fedmm.assembly.saved_run import SavedRun
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.scenarios import Global, HeldOut, Query, scored_rows
from fedmm.evaluation.scoring import Ask, Scoring
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.evaluation.unfamiliar import Unfamiliar, unfamiliar_inputs
from fedmm.federation.server import round_context
from fedmm.runs.results import Evaluation

Owned = Sequence[tuple[Row, int | None]]  # each row, with the client whose model answers it
GLOBAL = Global(Global.Options(name="global"))


def scorer_of(run: SavedRun, rows: Owned) -> Ask:
    """The rows' features must have been prepared."""
    rounds, by_owner = run.results.rounds, defaultdict(list)
    context = round_context(rounds, rounds, run.config.optim, run.config.seed)
    evaluator = Evaluator(run.inference, GLOBAL, run.results.classes)
    for row, owner in rows:
        by_owner[owner].append(Query(row))

    def ask(request: Request) -> Statistics:
        total = Statistics()
        for owner, queries in by_owner.items():
            run.load(owner).enter_round(context)
            total += evaluator.evaluate(HeldOut(queries), None, request)
        return total

    return ask


def count_unfamiliar(
    run: SavedRun, scoring: Scoring, rows: Owned, of_unknown_classes: Owned
) -> Evaluation.Unfamiliar | None:
    """None if the model cannot tell."""
    if not run.flags_unfamiliar:
        return None
    found = _judged(run, [*rows, *of_unknown_classes])
    if None in found:
        return None
    own, others = found[: len(rows)], found[len(rows) :]
    rest = [each for each, inputs in zip(rows, own, strict=True) if not inputs]
    scoring = replace(scoring, scenario=GLOBAL)
    run.inference.feed.prepare(
        fixed=scored_rows(FederatedData([], [], [], [row for row, _ in rest]), run.task.modalities)
    )
    record, _ = scoring.in_detail(scorer_of(run, rest), run.results.scales, adapts=False)
    by_input = Counter(name for inputs in found for name in inputs or ())
    return Evaluation.Unfamiliar(
        rows=len(found),
        share=sum(map(bool, found)) / len(found),
        by_input={name: by_input[name] / len(found) for name in run.task.modalities},
        rest=record["metrics"],
        unknown_class_rows=len(others),
        unknown_class_share=sum(map(bool, others)) / len(others) if others else None,
    )


def _judged(run: SavedRun, owned: Owned) -> list[Unfamiliar]:
    rows, found = [row for row, _ in owned], dict[int, Unfamiliar]()
    for places in run.batches(rows, [owner for _, owner in owned]):
        batch = [rows[place] for place in places]
        judged = unfamiliar_inputs(
            run.inference.method, run.inference.feed.fixed_batch(batch), batch, run.task.fields
        )
        found.update(zip(places, judged, strict=True))
    return [found[place] for place in range(len(rows))]
