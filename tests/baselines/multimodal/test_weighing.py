import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from fedmm.baselines.multimodal import weighing

ROWS = 40_000


def calibrated(correlation, apart, rng):
    """Labels, and each input's true log-likelihood ratio."""
    labels = rng.random(ROWS) < 0.3
    errors = rng.multivariate_normal(np.zeros(len(apart)), correlation, ROWS, method="eigh")
    return labels, apart * (errors + apart * (labels[:, None] - 0.5))


def fitted(labels, ratios, usable=None):
    evidence = torch.tensor(np.stack([-ratios.T / 2, ratios.T / 2], -1))
    usable = torch.ones(evidence.shape[:2]) if usable is None else torch.tensor(usable.T)
    return weighing.fitted_from(
        weighing.sums_of(evidence, usable, torch.tensor(np.stack([~labels, labels], 1)))
    )


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2], [1, 2], [1]], ids=str)
def test_the_weights_of_any_pattern_are_those_of_a_regression_on_it(present):
    rng, correlation = np.random.default_rng(0), np.array([[1, 0.6, 0.1], [0.6, 1, 0.2], [0.1, 0.2, 1]])
    labels, ratios = calibrated(correlation, np.array([1.5, 1.2, 0.8]), rng)
    has = torch.tensor([[number in present for number in range(3)]])
    weights = weighing.weights_for(has, **fitted(labels, ratios, rng.random(ratios.shape) < 0.7))[0]
    expected = LogisticRegression(C=1e6).fit(ratios[:, present], labels).coef_[0]
    np.testing.assert_allclose(weights[present], expected, atol=0.07)
    assert not weights[~has[0]].any()


def test_three_copies_count_once_and_noise_that_leans_to_the_common_class_not_at_all():
    rng = np.random.default_rng(0)
    labels, ratios = calibrated(np.eye(1), np.array([1.5]), rng)
    parameters = fitted(labels, np.hstack([ratios, ratios, ratios, rng.normal(-1, 1, (ROWS, 1))]))
    weights = weighing.weights_for(torch.ones(1, 4, dtype=torch.bool), **parameters)[0]
    assert weights.tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=0.01)
