"""Several encoders and stand-ins, on features whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch.nn.functional import cross_entropy, normalize

from fedmm.baselines.multimodal import mixing, multi_label_mixing
from fedmm.baselines.multimodal.discriminant import Discriminant, Gaussians, Moments
from fedmm.baselines.multimodal.gaussian_heads import MixedHead
from fedmm.baselines.multimodal.multi_label_mixing import LabelMoments
from fedmm.baselines.multimodal.stand_ins import centred

CLASSES, BLOCKS = 15, [slice(0, 24), slice(24, 64)]
LACKING = torch.arange(CLASSES) % 3 == 0


def randn(*shape, seed):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).double()


MEANS = [normalize(randn(CLASSES, 24, seed=1)), normalize(randn(CLASSES, 40, seed=2))]
NAMES, NONSENSE = (
    normalize(MEANS[1] + 0.12 * randn(CLASSES, 40, seed=3)),
    normalize(randn(CLASSES, 40, seed=4)),
)


def rows(each, seed, noise=(0.2, 0.25)):
    labels = torch.arange(CLASSES).repeat(each)
    parts = [
        normalize(means[labels] + own * randn(len(labels), means.shape[1], seed=seed + n))
        for n, (means, own) in enumerate(zip(MEANS, noise, strict=True))
    ]
    return torch.cat(parts, 1), labels


def moments_of(features, labels, blocks=BLOCKS):
    return Moments.of(features, torch.arange(len(labels)), labels, CLASSES, blocks)


def as_weights(names):
    return torch.cat([torch.zeros(CLASSES, 24), 20 * names], 1)[None]


def logits_of(train, test, names):
    options = SimpleNamespace(shrinkage=None, calibration="sums")
    head = MixedHead(options, CLASSES, SimpleNamespace(blocks=BLOCKS, width=64)).double()
    stand_ins = as_weights(NAMES if names is None else names), torch.tensor([True])
    stand_ins = stand_ins if names is not None else (stand_ins[0][:0], stand_ins[1][:0])
    prior = torch.full([CLASSES], -np.log(CLASSES)).double()
    fitted = head.fit(moments_of(*train), stand_ins, prior)
    head.load_state_dict(fitted, strict=False)
    logits = head.evidence(test, torch.ones(()), prior)
    head.load_state_dict(head.finished(head.state_dict()), strict=False)
    torch.testing.assert_close(head.evidence(test, torch.ones(()), prior), logits)
    assert not head.stand_in_weight.any() and not head.means.any()
    return logits.detach()


def accuracy(logits, labels, among=None):
    right = logits.argmax(1) == labels
    return (right if among is None else right[among[labels]]).double().mean().item()


def thinned(kept, each=10):
    features, labels = rows(each, seed=10)
    keep = ~LACKING[labels] | (torch.arange(len(labels)) < kept * CLASSES)
    return features[keep], labels[keep]


def test_a_blocks_sums_are_those_of_its_encoder_alone():
    features, labels = rows(4, seed=10)
    owners = torch.arange(len(labels)) % (2 * CLASSES)  # two variants a row
    joined = Moments.of(features, owners, labels[: 2 * CLASSES], CLASSES, BLOCKS)
    for part, block in zip(joined.by_block(BLOCKS), BLOCKS, strict=True):
        torch.testing.assert_close(
            vars(part), vars(Moments.of(features[:, block], owners, labels[: 2 * CLASSES], CLASSES))
        )
    scaled = Moments.of(features / 2**0.5, owners, labels[: 2 * CLASSES], CLASSES)
    torch.testing.assert_close(vars(joined.at_unit_length()), vars(scaled))


def test_joined_discriminants_score_left_out_rows_as_their_weighted_sum():
    features, labels = rows(5, seed=10)
    parts = [Gaussians(each).discriminant(30) for each in moments_of(features, labels).by_block(BLOCKS)]
    found = Discriminant.joined(parts, torch.tensor([0.3, 2.0])).left_out_by_block(features, labels, BLOCKS)
    first, second = (
        part.left_out(features[:, block], labels) for part, block in zip(parts, BLOCKS, strict=True)
    )
    torch.testing.assert_close(found, 0.3 * first + 2 * second, rtol=1e-6, atol=1e-6)


def test_the_regression_finds_what_projected_gradient_descent_does():
    terms, labels, prior = randn(300, 5, 4, seed=0), torch.arange(300) % 5, randn(5, seed=1).log_softmax(0)
    terms[torch.arange(300), labels] += torch.tensor([1.0, 0.3, -0.5, -0.7])
    expected, weights = torch.tensor([1.0, 0, 0, 0]).double(), torch.zeros(4).double().requires_grad_()
    for _ in range(300):
        loss = cross_entropy(terms @ weights + prior, labels) + (weights - expected).square().sum() / 2 / 20
        with torch.no_grad():
            weights -= torch.autograd.grad(loss, weights)[0]
            weights[:3].clamp_(min=0)
    assert weights[2] == 0 > weights[3]
    torch.testing.assert_close(
        mixing._regress(terms, labels, prior, expected, 20), weights.detach(), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("kept", [0, 1])
def test_names_stand_in_for_a_class_with_few_rows_or_none(kept):
    test, labels = rows(60, seed=20)
    named, plain = (logits_of(thinned(kept), test, names) for names in (NAMES, None))
    zero_shot = test[:, 24:] @ NAMES.T
    assert accuracy(named, labels, LACKING) > accuracy(plain, labels, LACKING) + 0.04
    assert accuracy(named, labels) > max(accuracy(plain, labels), accuracy(zero_shot, labels)) + 0.01


@pytest.mark.parametrize("kept", [0, 10])
def test_names_that_mean_nothing_cost_nothing(kept):
    test, labels = rows(60, seed=20)
    nonsense, plain = (logits_of(thinned(kept), test, names) for names in (NONSENSE, None))
    assert accuracy(nonsense, labels) > accuracy(plain, labels) - 0.015


def test_an_encoder_that_sees_only_noise_costs_nothing():
    (train, labels), (test, truth) = (
        rows(each, seed, noise=(0.3, 50)) for each, seed in ((10, 10), (60, 20))
    )
    alone = Gaussians(moments_of(train[:, :24], labels, [slice(None)])).discriminant(96).logits(test[:, :24])
    assert accuracy(logits_of((train, labels), test, None), truth) > accuracy(alone, truth) - 0.02


@pytest.mark.parametrize("classes", [0, 1])
def test_with_nothing_to_fit_trust_on_it_is_the_zero_shot_model(classes):
    (train, labels), (test, _) = rows(5, seed=10), rows(5, seed=20)
    some = labels < classes
    if not classes:
        train = (train[:1] * 0, labels[:1])
        empty = Moments(*(torch.zeros_like(each) for each in vars(moments_of(*train)).values()))
        head = MixedHead(
            SimpleNamespace(calibration="sums"), CLASSES, SimpleNamespace(blocks=BLOCKS, width=64)
        )
        logits = test @ head.fit(empty, (as_weights(NAMES), torch.tensor([True])), None)["stand_in_weight"].T
    else:
        logits = logits_of((train[some], labels[some]), test, NAMES)
    assert logits.argmax(1).equal((test[:, 24:] @ NAMES.T).argmax(1))


def tagged(count, seed):
    members = (torch.rand(count, CLASSES, generator=torch.Generator().manual_seed(seed)) < 0.12).double()
    parts = [
        normalize(members @ means + 0.3 * randn(count, means.shape[1], seed=seed) + 0.3) for means in MEANS
    ]
    return torch.cat(parts, 1), members


def label_moments(features, members):
    members = torch.cat([members, torch.ones(len(members), 1)], 1)
    return LabelMoments(
        members.sum(0), members.T @ features, (features.T @ features)[*torch.triu_indices(64, 64)]
    )


def test_with_several_labels_trust_is_a_regression_of_the_labels_on_the_names_scores():
    features, members = tagged(3000, seed=0)
    weights = as_weights(NAMES)
    terms = torch.cat([centred(weights), weights - centred(weights)])
    scores = torch.einsum("rd,scd->rcs", features - features.mean(0), terms).flatten(0, 1)
    shares = members.mean(0)
    worth = (shares * (1 - shares)).expand_as(members).flatten()
    targets = (members - shares).flatten() / worth
    oracle = LinearRegression(fit_intercept=False, positive=True).fit(scores, targets, worth)
    moments = label_moments(features, members)
    on_new_rows = multi_label_mixing._on_new_rows(terms, torch.zeros(2).double(), moments)
    trust = multi_label_mixing._least_squares(on_new_rows, moments)
    assert trust.tolist() == pytest.approx(oracle.coef_, abs=0.005) and trust[0] > 0.1


def test_with_several_labels_the_sums_tell_how_left_out_rows_score():
    features, members = tagged(150, seed=0)
    moments, block = label_moments(features, members), BLOCKS[1]
    weight, leverage = multi_label_mixing._ridge(moments, block, None)
    found = multi_label_mixing._on_new_rows(weight[None], torch.tensor([leverage]).double(), moments)

    own, targets = features[:, block], (members - moments.shares) / moments.variances
    ridge = Ridge(multi_label_mixing.STRENGTH * own.var(0, correction=0).sum().item())
    scores = torch.tensor(cross_val_predict(ridge, own.numpy(), targets.numpy(), cv=LeaveOneOut()))
    gaps = (scores * targets).mean(0)
    assert (weight * moments.difference).sum(1).mean() > 1.2 * gaps.mean()  # fitted rows flatter
    torch.testing.assert_close(found.gaps[:, 0], gaps, rtol=0.1, atol=0.05)
    torch.testing.assert_close(found.covariances[:, 0, 0], scores.var(0, correction=0), rtol=0.1, atol=0)


@pytest.mark.parametrize("count", [100, 1500])
def test_with_several_labels_names_stand_in_and_nonsense_costs_nothing(count):
    (features, members), (test, truth) = tagged(count, seed=0), tagged(1500, seed=1)
    kept = ~members[:, LACKING].any(1)
    moments = label_moments(features[kept], members[kept])

    def areas(stand_ins):
        weight, bias, _ = multi_label_mixing.fit_mix(moments, BLOCKS, stand_ins, None)
        scores = test @ weight.T + bias
        by_label = np.array([roc_auc_score(truth[:, label], scores[:, label]) for label in range(CLASSES)])
        return by_label[LACKING].mean(), by_label[~LACKING].mean()

    plain, named, nonsense = map(areas, (as_weights(NAMES)[:0], as_weights(NAMES), as_weights(NONSENSE)))
    assert plain[0] == 0.5 and named[0] > 0.8
    assert min(named[1], nonsense[1]) > plain[1] - 0.005


def test_with_several_labels_probabilities_are_calibrated_even_on_few_rows():
    (features, members), (test, truth) = tagged(150, seed=0), tagged(3000, seed=1)
    moments = label_moments(features, members)
    weight, bias, _ = multi_label_mixing.fit_mix(moments, BLOCKS, as_weights(NAMES), None)
    chances = (test @ weight.T + bias + moments.shares.logit()).sigmoid().flatten()
    excess = torch.zeros(11).double().index_add(0, (10 * chances).long(), chances - truth.flatten())
    assert excess.abs().sum() / len(chances) < 0.03


def test_copies_are_left_out_together_as_a_fit_without_them_would_score_them():
    features, labels = rows(10, seed=10, noise=(0.3, 0.3))
    features, block = features[:, 24:], [slice(None)]

    def fitted(places):
        return Gaussians(moments_of(features[places], labels[places], block)).discriminant(160)

    every, found = list(range(len(labels))), []
    for place in every[:60]:
        row, label, thrice = features[[place]], labels[[place]], fitted([*every, place, place])
        refitted = fitted(every[:place] + every[place + 1 :]).logits(row)
        found.append(
            [refitted, thrice.left_out(row, label), thrice.left_out(row, label, torch.tensor([[3.0]]))]
        )
    truth, one, three = (
        cross_entropy(torch.cat(own), labels[:60]).item() for own in zip(*found, strict=True)
    )
    assert one < 0.5 * truth and three == pytest.approx(truth, rel=0.3)
