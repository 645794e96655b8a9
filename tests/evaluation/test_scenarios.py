from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from gaps import gap_of
from hypothesis import given
from hypothesis import strategies as st
from lab import SavedRun
from sklearn.metrics import accuracy_score

from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.evaluation.personalised import Personalised
from fedmm.evaluation.scenarios import EvaluationContext
from fedmm.federation.training import LocalTraining

pytestmark = pytest.mark.usefixtures("no_pages")
SKEWED = [
    "data={rows_per_class: 20, test_fraction: 0.4}",
    "partition={name: dirichlet, alpha: 0.5, min_rows: 3}",
]


@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=30), min_size=1, max_size=6),
    st.lists(st.integers(0, 3), max_size=40),
)
def test_each_client_is_asked_in_its_own_label_proportions_and_counts_by_its_size(clients, labels):
    test = [Row(str(number), label) for number, label in enumerate([0, 1, 2, 3, *labels])]
    held = [Counter((label, None) for label in client) for client in clients]
    context = EvaluationContext(FederatedData([], [], [], test), held, 0)
    held_out = Personalised(Personalised.Options(name="")).held_out(context)
    questions = [query for own in held_out for query in own.test]
    weights = [defaultdict(float) for _ in clients]
    for client, own in enumerate(held_out):
        for row, weight in own.test:
            weights[client][row.label, None] += weight
    counted = [row for own in held_out for row, _ in own.test if row.id not in own.repeats]
    assert Counter(counted) == Counter({each.row for each in questions})
    assert weights == [pytest.approx(dict(counts)) for counts in held]
    assert {each.row for each in questions} == {
        row for row in test if any((row.label, None) in own for own in held)
    }
    assert len(questions) <= len(test) + sum(map(len, held))


def accuracy(saved, rows, client=None):
    return accuracy_score([row.label for row in rows], saved.logits(rows, client).argmax(1))


def test_scores_by_case_are_those_of_the_rows_in_that_case(lab):
    words = ["data={rows_per_class: 30, test_fraction: 0.7}", "missing={test_ratio: 0.6, image_share: 0.4}"]
    run, test = lab.train(*words), lab.complete(*words).after.test
    saved, metrics = SavedRun(run.folder), run.results["metrics"]
    for prefix, gap in (("complete_", None), ("no_image_", "image"), ("no_text_", "text")):
        rows = [row for row in test if gap_of(row) == gap]
        assert (metrics[f"{prefix}rows"], metrics[f"{prefix}accuracy"]) == (len(rows), accuracy(saved, rows))
    assert run.results["by_client"] is None


def test_local_only_scores_every_clients_model_on_all_test_rows(lab):
    run, data = lab.train(*SKEWED, "aggregator=local", "method=toys:Linear"), lab.complete(*SKEWED).after
    saved = SavedRun(run.folder)
    accuracies = [accuracy(saved, data.test, client) for client in range(3)]
    assert len(set(accuracies)) > 1
    assert [client["accuracy"] for client in run.results["by_client"]] == pytest.approx(accuracies)
    mean = np.average(accuracies, weights=[len(rows) for rows in data.clients])
    assert (run.results["metrics"]["accuracy"], run.results["metrics"]["rows"]) == (pytest.approx(mean), 24)


def test_the_personalised_score_is_of_each_clients_model_before_averaging(lab, monkeypatch):
    ends, plain = {}, LocalTraining.run

    def spy(self, broadcast, private, rows, *rest):
        ends[len(rows)] = plain(self, broadcast, private, rows, *rest)
        return ends[len(rows)]

    monkeypatch.setattr(LocalTraining, "run", spy)
    words = [*SKEWED, "method=toys:Linear", "partition={name: shards, shards: 3}", "federation.clients=2"]
    run, data = lab.train(*words, "scenario=personalised"), lab.complete(*words).after
    saved, accuracies = SavedRun(run.folder), []
    for client, rows in enumerate(data.clients):
        assert torch.equal(
            run.weights[f"client/{client}/head.bias"], ends[len(rows)].shared["head.bias"].cpu()
        )
        labels = {row.label for row in rows}  # whole classes, of one size
        accuracies.append(accuracy(saved, [row for row in data.test if row.label in labels], client))
    assert [client["accuracy"] for client in run.results["by_client"]] == pytest.approx(accuracies)
    assert run.results["metrics"]["accuracy"] == pytest.approx((2 * accuracies[0] + accuracies[1]) / 3)
    assert run.results["personal_model"] == "local"


@pytest.mark.parametrize("aggregator", ["fedavg", "local", "centralised"])
def test_adapting_for_a_score_changes_no_training(lab, aggregator):
    words = ["method={name: mmfed, width: 8}", "data.rows_per_class=4", f"aggregator={aggregator}"]
    plain, adapted = lab.train(*words, output="plain"), lab.train(*words, "scenario=personalised")
    assert adapted.column("loss") == plain.column("loss")
    assert adapted.results["personal_model"] == "adapted"
    before = plain.weights["client/1/head.2.bias" if aggregator == "local" else "head.2.bias"]
    assert 0 < (adapted.weights["client/1/head.2.bias"] - before).norm() < 0.02  # one step at 0.01


def test_dropping_rows_does_not_change_who_is_asked_what(lab):
    words = [
        *SKEWED,
        "method=toys:Linear",
        "scenario=personalised",
        "missing.ratio=0.6",
        "federation.rounds=1",
    ]
    asked = [
        [(client["size"], client["rows"]) for client in run.results["by_client"]]
        for run in (
            lab.train(*words),
            lab.train(*words, "completion={image: drop, text: drop}", output="drop"),
        )
    ]
    assert asked[0] == asked[1]
