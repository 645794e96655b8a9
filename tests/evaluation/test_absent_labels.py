"""A label that no scored row has, and none is given, has no say in macro-F1."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scored import SITES, MadeUp
from sklearn.metrics import f1_score

from fedmm.evaluation.flat import FlatStatistics
from fedmm.evaluation.intervals import fold_of
from fedmm.evaluation.metrics import describe_answers, measure
from fedmm.evaluation.statistics import Counts, Request


def made_up(wrong):
    """No row has label 3, and only the first test row has label 2. `wrong` lists rows and labels to flip."""
    sites = MadeUp(4, True, rows=45)
    for number, row in enumerate(sites.rows):
        own = (0, 2) if number == 1 else (number % 2,)
        sites.rows[number], sites.holds[number] = (
            replace(row, label=own[0], labels=own),
            np.isin(range(4), own),
        )
    sites.logits = torch.tensor(sites.holds * 4.0 - 2).float()
    for cell in wrong:
        sites.logits[cell] *= -1
    return sites


def expected(sites, rows, said=None):
    rows = sites.is_test & rows
    truth, said = sites.holds[rows], ((sites.logits > 0).numpy() if said is None else said)[rows]
    labels = np.flatnonzero((truth | said).any(0))
    return f1_score(truth, said, labels=labels, average="macro", sample_weight=sites.weights[rows])


@pytest.mark.parametrize("wrong", [[], [(2, 0), (5, 1)], [(4, 3), (1, 2)]])
def test_macro_f1_is_scikit_learns_on_the_labels_that_occur_or_are_given(wrong):
    sites = made_up(wrong)
    record = sites.scoring.in_detail(sites.exact, {}, False).record
    assert record["metrics"]["macro_f1"] == pytest.approx(expected(sites, True) if wrong else 1)
    no_text = np.arange(45) % 5 == 0
    assert record["metrics"]["no_text_macro_f1"] == pytest.approx(expected(sites, no_text))

    folds = np.array([*map(fold_of, sites.rows)])
    for site in map(str, range(SITES)):
        own, score = np.array([row.site == site for row in sites.rows]), record["by_site"][site]["macro_f1"]
        assert score == pytest.approx(expected(sites, own))
        for fold, shift in record["shifts"]["site"][site][:3]:
            assert score + shift == pytest.approx(expected(sites, own & (folds != fold)))

    flat = FlatStatistics(4, True, Request())
    total = flat.restore(sum(map(flat.flatten, sites.replies(Request()))))
    assert measure([total.group("case", "")])[0]["macro_f1"] == pytest.approx(expected(sites, True))


def test_the_constant_rival_is_scored_in_the_same_way():
    sites = made_up([])
    best = max(expected(sites, True, np.tile(bits, (45, 1)) > 0) for bits in np.ndindex(2, 2, 2, 2))
    assert sites.scoring.scores(sites.exact)["answers"]["constant_macro_f1"] == pytest.approx(best)


def test_rows_with_no_label_at_all_have_no_macro_f1():
    counts, nothing = Counts(rows=2, is_multi_label=True), np.zeros((2, 3), bool)
    counts.answer_several(nothing, nothing, np.ones(2))
    (scores,) = measure([counts])
    assert (scores["macro_f1"], scores["accuracy"]) == (None, 1)
    assert describe_answers(counts)["constant_macro_f1"] == 0
