import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn.functional import normalize

from fedmm.baselines.multimodal import familiarity
from fedmm.evaluation.unfamiliar import cut_for
from fedmm.method.feature_model import strangeness

WIDTH = 48


def rows_of(domain, count, seed):
    """Unit vectors about six class means, which have little in common."""
    means = normalize(torch.randn(6, WIDTH, generator=torch.Generator().manual_seed(domain)))
    noise = torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))
    return normalize(means[torch.arange(count) % 6] + 0.05 * noise).double()


def fitted(rows):
    products = (rows.T @ rows)[*torch.triu_indices(WIDTH, WIDTH)]
    return familiarity.from_sums(len(rows), rows.sum(0), products, [slice(0, WIDTH)]).double()


def test_it_is_a_ridge_regression_of_one_standardised_by_rows_that_are_left_out():
    rows = rows_of(0, 120, 1)
    ridge = Ridge(familiarity.STRENGTH * rows.var(0, correction=0).sum().item(), fit_intercept=False)
    left_out = [
        ridge.fit(np.delete(rows.numpy(), n, 0), np.ones(119)).predict(rows[n : n + 1])[0] for n in range(120)
    ]
    new = torch.cat([rows_of(0, 20, 2), rows_of(1, 20, 3)])
    widening = familiarity.TAIL * (1 + familiarity.FEW_ROWS / 120)
    expected = (np.mean(left_out) - ridge.fit(rows, np.ones(120)).predict(new)) / np.std(left_out) / widening
    assert strangeness(new, fitted(rows)).numpy() == pytest.approx(expected, rel=0.05, abs=0.05)


@pytest.mark.parametrize("count", [48, 600])
def test_few_new_rows_of_its_own_kind_are_flagged_and_nearly_all_of_another(count):
    score = fitted(rows_of(0, count, 1))
    own, other = ((strangeness(rows_of(each, 600, 2), score) > cut_for(1)).double().mean() for each in (0, 1))
    assert 0 < own < 0.08 and other > 0.95


def test_it_stores_neither_a_row_nor_an_outlier_nor_anything_of_a_few_rows():
    rows = torch.cat([rows_of(0, 30, 1), rows_of(1, 1, 2)])
    assert (rows @ normalize(fitted(rows)[:-1], dim=0)).abs().max() < 0.6
    for few, is_flagged in ((rows[:7], True), (rows[:6].repeat(5, 1), False)):
        assert not fitted(few)[:-1].any()
        assert ((strangeness(rows, fitted(few)) > cut_for(1)) == is_flagged).all()


def test_rows_that_share_an_input_count_once():
    rows = rows_of(0, 30, 1)
    torch.testing.assert_close(fitted(rows.repeat(10, 1)), fitted(rows))
