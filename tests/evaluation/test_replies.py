"""What a real site sends of its scores: how coarse, how large, and how it is checked."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save
from scored import MadeUp, leaves
from sklearn.metrics import roc_auc_score

from fedmm.evaluation.levels import CoarseLevels
from fedmm.evaluation.scenarios import CASES
from fedmm.evaluation.statistics import MOST_PAIRED, Counts, Details, Request, Statistics
from fedmm.evaluation.tally import WIDTH, Cells, Tally
from fedmm.federation.messages import Update, from_bytes, to_bytes
from fedmm.runtimes.network.envelopes import opened
from fedmm.runtimes.vetting import STATISTICS_BYTES, flaw_of_statistics
from fedmm.utils.errors import Damaged
from fedmm.utils.storage import to_json


@pytest.mark.parametrize("classes", [2, 5, 6, 32, 300, 512, 700, 1024, 5000])
def test_levels_rise_with_the_probability_and_all_are_used(classes):
    coarse = CoarseLevels(classes)
    levels = coarse.of(torch.linspace(-40, 40, 50_000, dtype=torch.float64).sigmoid())
    assert (np.diff(levels) >= 0).all() and set(levels) == set(range(coarse.count))
    assert coarse.count <= max(2**14 // classes, 16)


@pytest.mark.parametrize(("classes", "slack"), [(4, 1e-3), (40, 3e-3), (1100, 0.02)])
def test_auroc_is_near_scikit_learns_and_the_rest_is_not_moved(classes, slack):
    sites = MadeUp(classes, True, usual=-4)
    exact, coarse = (sites.scoring.scores(ask)["metrics"] for ask in (sites.exact, sites.added))
    truth, logits = sites.holds[sites.is_test], sites.logits.numpy()[sites.is_test]
    ranked = truth.any(0) & ~truth.all(0)
    expected = roc_auc_score(truth[:, ranked], logits[:, ranked], sample_weight=sites.weights[sites.is_test])
    assert exact["auroc"] == pytest.approx(expected) == pytest.approx(coarse["auroc"], abs=slack)
    assert coarse["macro_f1"] == exact["macro_f1"]
    assert coarse["calibration_error"] == pytest.approx(exact["calibration_error"], abs=2e-4)


def test_only_the_commonest_swaps_are_sent():
    sites = MadeUp(300, True, rows=900)
    sites.logits = torch.randn(900, 300, generator=torch.Generator().manual_seed(0))
    whole, sent = (
        next(sites.replies(Request("details"), audience)).details["case"][""].swaps.cells()
        for audience in ("owner", "others")
    )
    assert len(whole) > len(sent) == MOST_PAIRED**2
    assert np.array_equal(np.sort(sent.weights), np.sort(whole.weights)[-len(sent) :])


def test_the_fullest_reply_for_thousands_of_labels_is_under_the_limit():
    classes = 5000
    ranks = Tally.of_table(np.ones((2 * classes, CoarseLevels(classes).count)))
    counts = Counts({1: {0: 1}}, 1, {}, ranks, True, np.ones((classes, 3)))
    swaps = Tally.of_table(np.ones((MOST_PAIRED, MOST_PAIRED)))
    details = Details(rows_by_label=dict.fromkeys(range(classes), 10**6), swaps=swaps)
    groups = dict.fromkeys(("case", "validation"), dict.fromkeys(CASES, counts))
    groups |= {"site": {"A": counts}, "client": {"0": counts}}
    assert (
        len(to_bytes(Statistics(groups, details={"case": dict.fromkeys(CASES, details)}))) < STATISTICS_BYTES
    )


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_a_reply_comes_back_sound_and_scores_the_same(is_multi_label):
    sites = MadeUp(4, is_multi_label)

    def over_bytes(request):
        total = Statistics()
        for site, reply in enumerate(sites.replies(request)):
            back = from_bytes(Statistics, to_bytes(reply))
            assert flaw_of_statistics(back, str(site), site, 4) is None
            total += back
        return total

    found, expected = (leaves(sites.scoring.last_scores(ask).record) for ask in (over_bytes, sites.added))
    assert found == expected


def tally(keys, weights):
    return Tally([Cells(np.array(keys), np.array(weights))])


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        ({"outcomes": None}, "another form"),
        ({"outcomes": np.ones((5, 3))}, "another form"),
        ({"is_multi_label": False}, "another form"),
        ({"outcomes": np.full((4, 3), np.nan)}, "not finite"),
        ({"outcomes": np.zeros((4, 3))}, "do not fit together"),
        ({"ranks": tally([2, 1], [1.0, 1.0])}, "another form"),
        ({"ranks": tally([1, 2], [1.0])}, "another form"),
        ({"ranks": tally([1.5], [1.0])}, "another form"),
        ({"ranks": tally([1], [0.0])}, "another form"),
        ({"ranks": tally([-1], [1.0])}, "negative"),
        ({"ranks": tally([1], [-1.0])}, "negative"),
        ({"ranks": tally([8 * WIDTH], [1.0])}, "does not exist"),
    ],
)
def test_unsound_arrays_are_found(change, flaw):
    reply = next(MadeUp(4, True).replies(Request("details")))
    reply.groups["case"][""] = replace(reply.groups["case"][""], **change)
    assert flaw in flaw_of_statistics(from_bytes(Statistics, to_bytes(reply)), "0", 0, 4)


def test_ranks_by_probability_are_not_taken_for_none():
    record = to_json({"groups": {"case": {"": {"ranks": {"0": [{"0.2": 1}, {"0.7": 1}]}}}}}).encode()
    with pytest.raises(Damaged):
        opened(Statistics, save({"record": torch.tensor(list(record), dtype=torch.uint8)}), "cpu")


def test_sums_stay_on_the_cpu():
    sent = Update(0, 1, {"weight": torch.ones(2)}, sums={"count": torch.ones(2, dtype=torch.float64)})
    back = from_bytes(Update, to_bytes(sent), "meta")
    assert (back.tensors["weight"].device.type, back.sums["count"].device.type) == ("meta", "cpu")
