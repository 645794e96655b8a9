import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from fedmm.data.rows import Row
from fedmm.evaluation.intervals import Estimate, fold_of
from fedmm.evaluation.levels import exact_levels
from fedmm.evaluation.metrics import measure
from fedmm.evaluation.statistics import Counts


def estimate(truths, chances, metric, folds=None, weights=None):
    """`truths` is `[rows]`, or `[rows, labels]` for several labels a row."""
    total, parts = Counts(), {}
    for n, (truth, own) in enumerate(zip(truths[:, None], chances[:, None], strict=True)):
        counts = Counts(rows=1, is_multi_label=truths.ndim == 2)
        weight = np.array([1 if weights is None else weights[n]], float)
        if counts.is_multi_label:
            counts.answer_several(truth, own > 0.5, weight)
        else:
            counts.answer(truth.astype(int), own.argmax(1), own.max(1), weight)
        holds = truth if truths.ndim == 2 else truth[:, None] == np.arange(own.shape[1])
        counts.rank(holds, exact_levels(own), weight)
        part = parts.setdefault(n if folds is None else folds[n], Counts())
        part += counts
        total += counts
    return Estimate.of(measure([total])[0][metric], total, parts, metric)


def single_label(rng, rows, classes=4):
    truths = rng.integers(classes, size=rows)
    odds = np.exp(rng.normal(size=(rows, classes)) + 1.2 * np.eye(classes)[truths])
    return truths, odds / odds.sum(1, keepdims=True)


def multi_label(rng, rows):
    truths = rng.random((rows, 3)) < 0.4
    return truths, 1 / (1 + np.exp(rng.normal(size=(rows, 3)) + 0.7 - 1.6 * truths))


def by_scikit_learn(metric, truths, chances, weights):
    is_multi_label, options = truths.ndim == 2, {"sample_weight": weights}
    said = chances > 0.5 if is_multi_label else chances.argmax(1)
    if metric == "auroc":
        return metrics.roc_auc_score(truths, chances, multi_class="ovr", **options)
    if metric == "balanced_accuracy":
        pairs = zip(truths.T, said.T, strict=True) if is_multi_label else [(truths, said)]
        return np.mean([metrics.balanced_accuracy_score(*pair, **options) for pair in pairs])
    if metric == "accuracy":
        return metrics.accuracy_score(truths, said, **options)
    return metrics.f1_score(truths, said, average=metric[:5], **options)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "micro_f1", "balanced_accuracy", "auroc"])
@pytest.mark.parametrize("draw", [single_label, multi_label])
def test_a_shift_is_what_leaving_the_fold_out_does(draw, metric):
    rng = np.random.default_rng(0)
    (truths, chances), folds, weights = draw(rng, 200), np.arange(200) % 40, rng.uniform(0.5, 2, 200)
    found = estimate(truths, chances, metric, folds, weights)
    for fold in range(4):
        kept = folds != fold
        shift = by_scikit_learn(metric, truths[kept], chances[kept], weights[kept]) - found.score
        assert found.shifts[fold] == pytest.approx(shift, abs=5e-4 if metric == "auroc" else 1e-8)


@pytest.mark.parametrize(("right", "rows"), [(3, 6), (0, 5), (40, 40), (170, 200), (1, 1)])
def test_plain_accuracy_gets_wilsons_interval(right, rows):
    found = estimate((np.arange(rows) < right).astype(int), np.tile([0.2, 0.8], (rows, 1)), "accuracy")
    assert found.interval() == pytest.approx(binomtest(right, rows).proportion_ci(method="wilson"), abs=1e-5)


@pytest.mark.parametrize(("draw", "metric"), [(single_label, "macro_f1"), (multi_label, "auroc")])
def test_the_interval_holds_the_true_score_about_19_times_in_20(draw, metric):
    rng = np.random.default_rng(1)
    truth = by_scikit_learn(metric, *draw(rng, 50_000), None)
    intervals = [estimate(*draw(rng, 60), metric).interval() for _ in range(150)]
    assert 0.9 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.99


def test_copies_in_one_group_do_not_narrow_it():
    truths, chances = single_label(np.random.default_rng(2), 30)
    rows = [Row(f"{n}-{copy}", 0, group=f"patient {n}") for n in range(30) for copy in range(10)]
    copies = truths.repeat(10), chances.repeat(10, 0)
    alone, grouped, ungrouped = (
        np.diff(each.interval())[0]
        for each in (
            estimate(truths, chances, "accuracy"),
            estimate(*copies, "accuracy", [*map(fold_of, rows)]),
            estimate(*copies, "accuracy"),
        )
    )
    assert grouped == pytest.approx(alone, rel=0.15) and ungrouped < alone / 2


def test_a_paired_margin_goes_by_the_rows_on_which_two_models_differ():
    chances, truths = np.tile([0.2, 0.8], (400, 1)), np.arange(400) % 2
    better = truths.copy()
    better[:30:2] = 1
    first, second = (estimate(each, chances, "accuracy") for each in (better, truths))
    assert first.score - second.score == pytest.approx(15 / 400)
    assert first.margin_over(second) == pytest.approx(1.966 * (15 + 1 - 15**2 / 400) ** 0.5 / 400, rel=0.01)
