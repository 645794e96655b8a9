"""Binary and multi-label tasks, from a table to their scores and predictions."""

import datasets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.covariance import ShrunkCovariance
from sklearn.utils.class_weight import compute_class_weight
from stand_ins import splits_of
from surveys import reopen, save, survey, words_for

import fedmm
from fedmm.assembly.dataset import load_data
from fedmm.commands.complete import complete
from fedmm.commands.inspect import inspect
from fedmm.commands.predict import predict_table
from fedmm.completion.fill import gaps_of
from fedmm.data.objectives import PADDING, MultiLabel, Objective
from fedmm.data.rows import Row
from fedmm.evaluation.levels import exact_levels
from fedmm.evaluation.metrics import describe_answers, measure
from fedmm.evaluation.statistics import Counts, Statistics
from fedmm.federation.messages import from_bytes, to_bytes
from fedmm.reporting.suites.report import report
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
GENRES = {"red": ["Comedy"], "green": ["Comedy", "Drama"], "blue": ["Drama", "War"]}


def several_labels(truth, chances, weights):
    """Counted by two clients, and sent as bytes."""
    total = Statistics()
    for part in np.array_split(np.arange(len(truth)), 2):
        counts = (sent := Statistics()).group("case", "")
        counts.is_multi_label, counts.rows = True, len(part)
        counts.answer_several(truth[part], chances[part] > 0.5, weights[part])
        counts.bin(truth[part], chances[part], weights[part])
        counts.rank(truth[part], exact_levels(chances[part]), weights[part])
        total += from_bytes(Statistics, to_bytes(sent))
    return total.groups["case"][""]


@given(st.integers(0, 999))
def test_multi_label_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, chances, weights = rng.random((12, 3)) < 0.4, rng.integers(0, 9, (12, 3)) / 8, rng.random(12) + 0.1
    truth[0], truth[1] = True, False
    said, how = chances > 0.5, {"sample_weight": weights}
    expected = {
        "accuracy": metrics.accuracy_score(truth, said, **how),
        "macro_f1": metrics.f1_score(truth, said, average="macro", **how),
        "micro_f1": metrics.f1_score(truth, said, average="micro", **how),
        "auroc": metrics.roc_auc_score(truth, chances, **how),
        "balanced_accuracy": np.mean(
            [metrics.balanced_accuracy_score(*pair, **how) for pair in zip(truth.T, said.T, strict=True)]
        ),
    }
    (scores,) = measure([counts := several_labels(truth, chances, weights)])
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    answers = [np.tile(bits, (12, 1)) for bits in np.ndindex(2, 2, 2)]
    for kind in ("macro", "micro"):
        best = max(metrics.f1_score(truth, each, average=kind, **how) for each in answers)
        assert describe_answers(counts)[f"constant_{kind}_f1"] == pytest.approx(best)


@given(st.integers(0, 999), st.sampled_from([2, 4]))
def test_single_label_scores_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    labels, odds = np.r_[:classes, rng.integers(0, classes, 9)], rng.integers(1, 5, (9 + classes, classes))
    chances, counts = odds / odds.sum(1, keepdims=True), Counts()
    counts.answer(labels, chances.argmax(1), chances.max(1), np.ones(len(labels)))
    counts.rank(np.eye(classes, dtype=bool)[labels], exact_levels(chances), np.ones(len(labels)))
    (scores,), said = measure([counts]), chances.argmax(1)
    assert [scores[name] for name in ("micro_f1", "balanced_accuracy", "auroc")] == pytest.approx(
        [
            metrics.f1_score(labels, said, average="micro"),
            metrics.balanced_accuracy_score(labels, said),
            metrics.roc_auc_score(labels, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
        ]
    )


def test_class_weights_balance_the_loss_and_padding_adds_nothing():
    labels, logits = [0, 0, 0, 1, 2, 2], torch.randn(7, 3, generator=torch.Generator().manual_seed(0))
    rows = [Row("", label) for label in (*labels, PADDING)]
    single = Objective(3).balanced(rows[:6], torch.device("cpu"))
    weights = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    expected = metrics.log_loss(labels, logits[:6].softmax(1), sample_weight=weights[labels])
    assert single.loss(logits, single.targets(rows)).item() == pytest.approx(expected, rel=1e-5)

    several, chances = MultiLabel(3).balanced(rows[:6], torch.device("cpu")), logits[:6].sigmoid().numpy()
    truth = np.eye(3)[labels]
    each = truth * (6 / truth.sum(0) - 1) * np.log(chances) + (1 - truth) * np.log(1 - chances)
    assert several.loss(logits, several.targets(rows)).item() == pytest.approx(-each.sum() / 6, rel=1e-5)


@pytest.mark.parametrize("weights", [None, torch.tensor([0.5, 1.0, 3.0])])
def test_vectorised_clients_each_get_their_own_cross_entropy(weights):
    logits = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    labels, objective = torch.tensor([[0, 2, 1, 2], [1, 0, PADDING, PADDING]]), Objective(3, weights)
    together = torch.vmap(objective.loss)(logits, labels)
    alone = torch.stack([objective.loss(*client) for client in zip(logits, labels, strict=True)])
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), logits) for each in (together, alone)))


@pytest.fixture
def films(tmp_path):
    records = survey(tmp_path, 30)
    return [
        each
        | {
            "text": f"{each['label']} {'is ' * (n % 4)}",
            "label": GENRES[each["label"]],
            "split": "test" if n > 20 else "train",
        }
        for n, each in enumerate(records)
    ]


def joined(films, separator=" | "):
    return [each | {"label": separator.join(each["label"])} for each in films]


def labels_in(splits):
    return [[splits.class_names[label] for label in row.labels] for row in splits.train + splits.test]


def test_a_separator_and_a_list_give_the_same_labels_in_every_source(tmp_path, films):
    expected, cells = [each["label"] for each in films], joined(films)
    cells[1]["label"] = "drama|Comedy||Comedy"
    rows = datasets.Dataset.from_list(films).remove_columns("split")
    rows = rows.cast_column("label", datasets.List(datasets.Value("string")))
    datasets.DatasetDict(train=rows.select(range(21)), test=rows.select(range(21, 30))).save_to_disk(tmp_path)
    for data in (
        {"name": "table", "root": save(tmp_path / "films.csv", cells), "label_separator": "|"},
        {"name": "table", "root": save(tmp_path / "films.jsonl", films)},
        {"name": "table", "root": save(tmp_path / "films.parquet", films)},
        {"name": "hub", "root": str(tmp_path)},
    ):
        assert labels_in(splits_of(**data)) == expected
    only = splits_of(name="table", root=tmp_path / "films.jsonl", only=["drama", "war"])
    assert labels_in(only) == [
        [name for name in own if name != "Comedy"] for own in expected if own != ["Comedy"]
    ]


def test_joined_labels_are_refused_with_the_setting_that_reads_them(lab, films):
    with pytest.raises(UserError, match=r"look like several.*data\.label_separator=\|"):
        inspect(lab.config(*words_for(save(lab.folder / "films.csv", joined(films)))))


def test_the_test_labels_do_not_steer_a_partition_or_a_fill(lab, films):
    def dealt(records):
        words = words_for(save(lab.folder / "films.jsonl", records), "partition=shards", "missing.ratio=0.5")
        data = load_data(lab.config(*words)).data
        return [[row.id for row in rows] for rows in data.clients], [gap.label for gap in gaps_of(data)]

    clients, labels = dealt(films)
    assert dealt([each | {"label": ["War"]} if each["split"] == "test" else each for each in films]) == (
        clients,
        labels,
    )
    assert set(labels) == {"Comedy", "Comedy and Drama", "Drama and War"}


@pytest.mark.parametrize(
    "more", [["method=gaussian"], ["method=linear", "scenario=personalised", "speed.together=2"]]
)
def test_a_multi_label_run_predicts_what_it_scored_and_reports_by_macro_f1(lab, films, more):
    table = save(lab.folder / "films.csv", joined(films, ";"))
    words = words_for(
        table, "data.label_separator=;", "missing.ratio=0.3", "completion.image=retrieval", *more
    )
    run = lab.train(*words, "optim={lr: 0.3, class_weights: balanced}", output="runs/run")
    assert (run.results["objective"], run.results["headline"]) == ("multi_label", "macro_f1")
    assert run.results["metrics"]["macro_f1"] > 0.9 and "Micro-F1" in (run.folder / "report.html").read_text()
    predict_table(run.folder, table, lab.folder / "out.csv")
    rows = reopen(lab.folder / "out.csv")[21:]
    assert np.mean([row["prediction"] == row["label"] for row in rows]) == pytest.approx(
        run.results["metrics"]["accuracy"], abs=0.12 * len(more[1:])
    )
    answer = fedmm.load(run.folder).predict(lab.folder / "1.png")
    assert answer.labels == tuple(name for name, chance in answer.probabilities.items() if chance > 0.5)
    report(lab.folder / "runs")
    assert "Test macro_f1 in percent" in (lab.folder / "runs/table.md").read_text().replace("\\", "")
    complete(lab.config(*words, output="fills"), lab.folder / "export")
    exported = splits_of(name="hub", root=str(lab.folder / "export"))
    assert sorted(labels_in(exported)) == sorted(each["label"] for each in films)


def test_a_binary_runs_auroc_is_that_of_its_predictions_and_selects_its_round(lab, no_pages):
    records = [
        {"text": f"{'red ' * (n % 5)}a photo {'is ' * (n % 7)}", "label": "ab"[n % 3 == 0]} for n in range(70)
    ]
    records = [each | {"split": ("train", "val", "test", "train")[n % 4]} for n, each in enumerate(records)]
    table = save(lab.folder / "rows.csv", records)
    run = lab.train(*words_for(table, "method=linear", "data.metric=auroc", "federation.rounds=4"))
    test, loaded = [each for each in records if each["split"] == "test"], fedmm.load(run.folder)
    chances = [loaded.predict(text=each["text"]).probabilities["b"] for each in test]
    expected = metrics.roc_auc_score([each["label"] for each in test], chances)
    assert run.results["metrics"]["auroc"] == pytest.approx(expected, abs=0.02)
    best = np.argmax([each["auroc"] for each in run.column("validation")])
    assert (run.results["objective"], run.results["validation_selected"]["round"]) == ("binary", best + 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["method=promptfl"], "promptfl takes one label a row.*multimodal method"),
        (["method=toys:Linear"], "takes one label a row.*follows_objective"),
        (["scenario=base_to_novel"], "needs one label a row"),
    ],
)
def test_what_cannot_take_several_labels_says_so(lab, films, words, message):
    with pytest.raises(UserError, match=message):
        lab.train(*words_for(save(lab.folder / "films.jsonl", films), *words))


def test_class_weights_are_not_ignored_in_silence(lab):
    with pytest.raises(UserError, match=r"ignores optim\.class_weights"):
        lab.train("method=toys:Linear", "optim.class_weights=balanced")


def test_multi_label_gaussian_is_the_pooled_fit_on_any_clients(lab, films, no_pages):
    words = words_for(save(lab.folder / "films.jsonl", films), "method={name: gaussian, shrinkage: 0.3}")
    run = lab.train(*words, "federation.clients=7")
    method, batch = lab.method(*words, rows=99)
    truth = batch.labels.bool().numpy()
    for source in method.inputs:
        features = torch.nn.functional.normalize(batch[source].summary).double().numpy()
        shrunk = ShrunkCovariance(shrinkage=0.3).fit(features).precision_
        means = np.array([[features[own].mean(0), features[~own].mean(0)] for own in truth.T])
        weight = (means[:, 0] - means[:, 1]) @ shrunk
        head = [run.weights[f"heads.{source.modality}.{name}"] for name in ("weight", "bias")]
        np.testing.assert_allclose(head[0], weight, rtol=1e-2, atol=abs(weight).max() / 1e3)
        np.testing.assert_allclose(head[1], -(weight * means.mean(1)).sum(1), rtol=1e-2, atol=1e-2)
    np.testing.assert_allclose(
        run.weights["prior"], np.log((truth.sum(0) + 0.5) / ((~truth).sum(0) + 0.5)), 1e-5
    )


def test_flags_are_not_taken_for_two_labels(tmp_path, films):
    flagged = [each | {"label": [int(name in each["label"]) for name in ("Comedy", "War")]} for each in films]
    with pytest.raises(UserError, match="gives its labels as flags"):
        splits_of(name="table", root=save(tmp_path / "films.jsonl", flagged))
