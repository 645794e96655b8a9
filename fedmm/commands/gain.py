"""Did a site gain by joining? The shared model beside the site's own, on the same held-out rows."""

from collections.abc import Mapping, Sequence

from fedmm.assembly.own_model import fit_alone, training_rows
from fedmm.assembly.saved_run import SavedRun
from fedmm.data.rows import Picture, Row
from fedmm.evaluation.intervals import Estimate
from fedmm.evaluation.metrics import METRICS, measure
from fedmm.evaluation.scoring import Ask
from fedmm.evaluation.statistics import Request
from fedmm.runs.results import Evaluation
from fedmm.utils.errors import UserError

SKIPPED = "The shared model is not compared with one of the site's own."


def gain_by_joining(
    run: SavedRun,
    ask: Ask,
    metric: str,
    test: Sequence[Row],
    remaining: Mapping[str, list[Row]],
    own_pictures: Sequence[Picture],
) -> tuple[Evaluation.Gain | None, list[str]]:
    """The comparison, or else a note on why there is none. `ask` scores the shared model on `test`."""
    train = training_rows(run, remaining)
    try:
        if not run.results.trained_values:
            raise UserError(f"{run.results.method} trains nothing, so the two would be the same.")
        if not train:
            raise UserError("The table has no training rows besides those that are scored.")
        shared = _estimate(ask, metric, run.results.scales)
        model = fit_alone(run, train, test, own_pictures, metric)
        own = _estimate(model.ask, metric, {})
    except UserError as error:  # the shared model's scores stand, even if this one diverges
        return None, [f"{SKIPPED} {error}"]
    return _compared(shared, own, model.trained_on), []


def _estimate(ask: Ask, metric: str, scales: Mapping[str, float]) -> Estimate:
    statistics = ask(Request("details", scales, metric, adapts=False))
    counts = statistics.group("case", "")
    score = measure([counts])[0][metric]
    if score is None:
        raise UserError(f"These rows give no {METRICS[metric]}.")
    return Estimate.of(score, counts, statistics.details["case"][""].folds, metric)


def _compared(shared: Estimate, own: Estimate, trained_on: int) -> Evaluation.Gain:
    difference, margin = shared.score - own.score, shared.margin_over(own)
    is_clear = margin is not None and abs(difference) > margin
    return Evaluation.Gain(
        shared=shared.score,
        own=own.score,
        difference=difference,
        interval=None if margin is None else [max(difference - margin, -1), min(difference + margin, 1)],
        verdict=("gained" if difference > 0 else "lost") if is_clear else "unclear",
        trained_on=trained_on,
    )
