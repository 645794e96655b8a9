import pytest

from fedmm.evaluation.metrics import describe_answers
from fedmm.evaluation.statistics import Counts

pytestmark = pytest.mark.usefixtures("no_pages")
COLOURS = "data={name: 'fedmm.testing.colours:Colours', rows_per_class: 20, test_fraction: 0.3}"


def test_classes_with_a_row_or_two_may_go_unpredicted():
    counts = Counts({0: {0: 10}, 1: {0: 3}, 2: {0: 2}, 3: {3: 5}}, rows=20)
    assert (
        describe_answers(counts).items()
        >= {"constant_accuracy": 0.5, "classes": 3, "never_predicted": 1}.items()
    )


def test_a_good_model_draws_no_warning(lab):
    assert lab.train(COLOURS, "method=gaussian").results["warnings"] == []


def test_a_model_that_gives_one_answer_is_told_so_with_what_to_try(lab, capsys):
    few, guess = lab.train(
        COLOURS,
        "method={name: linear, unfamiliar: false}",
        "partition=shards",
        "federation={participation: 0.3, rounds: 1}",
    ).results["warnings"]
    assert "never predicts 2 of the 3 classes" in few and "optim.lr" in few
    assert "it scores 33.3%, and the best constant answer would score 33.3%" in guess
    assert f"Warning: {guess}" in " ".join(capsys.readouterr().out.split())


def test_a_modality_at_chance_is_named(lab):
    (warning,) = lab.train(COLOURS, "method=toys:Blind", "optim.lr=0.1").results["warnings"]
    assert warning.startswith("With the image alone, the model is at chance") and "missing.dropout" in warning
