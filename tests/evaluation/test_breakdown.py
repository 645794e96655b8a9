"""A run's details, against scikit-learn on what the saved model predicts."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from surveys import COLOURS, noisy_survey, save, words_for

import fedmm

pytestmark = pytest.mark.usefixtures("no_pages")
NAMES = sorted(COLOURS)


def answers_to(run, records, pattern):
    images = None if pattern == "text_only" else [run.folder.parent / each["image"] for each in records]
    texts = None if pattern == "image_only" else [each["text"] for each in records]
    return fedmm.load(run.folder).predict_many(images, texts)


def assert_by_class(found, truths, said, names):
    expected = np.array(precision_recall_fscore_support(truths, said, zero_division=0)).T
    assert list(found) == names
    assert np.array(
        [[own[key] for key in ("precision", "recall", "f1", "rows")] for own in found.values()]
    ) == pytest.approx(expected)


def test_classes_pairs_bins_and_mistakes_for_each_pattern(lab, monkeypatch):
    records, mistakes = noisy_survey(lab.folder, 150), {}
    monkeypatch.setattr("fedmm.experiment.render_examples", lambda *given: mistakes.update(given[2]))
    run = lab.train(*words_for(save(lab.folder / "rows.csv", records)), "method=gaussian")
    test = [each for each in records if each["split"] == "test"]
    truths = [each["label"] for each in test]
    assert run.results["by_class"] == run.results["by_pattern"]["all"]["by_class"]
    for pattern in ("all", "image_only", "text_only"):
        found, answers = run.results["by_pattern"][pattern], answers_to(run, test, pattern)
        said, sure = [each.label for each in answers], np.array([each.probability for each in answers])
        assert_by_class(found["by_class"], truths, said, NAMES)
        counts = confusion_matrix(truths, said)
        assert found["confusion"] == pytest.approx(counts / counts.sum(1, keepdims=True))
        label, prediction = (NAMES.index(found["confused"][0][key]) for key in ("label", "prediction"))
        assert counts[label, prediction] == (counts - np.diag(counts.diagonal())).max()

        right, bins = np.array(truths) == said, np.minimum(14, (15 * sure).astype(int))
        expected = [
            [sure[bins == n].mean(), right[bins == n].mean(), (bins == n).mean()] for n in np.unique(bins)
        ]
        assert np.array([[*each.values()] for each in found["reliability"]]) == pytest.approx(
            np.array(expected), abs=1e-4
        )
        own = mistakes["" if pattern == "all" else f"{pattern}_"]
        assert [each.probability for each in own] == pytest.approx(sorted(sure[~right])[::-1][:8], abs=1e-4)
        for mistake in own:
            (n,) = (n for n, each in enumerate(test) if mistake.id.startswith(each["image"]))
            assert [NAMES[each] for each in mistake.label + mistake.prediction] == [truths[n], said[n]]
            assert mistake.text == (None if pattern == "image_only" else test[n]["text"].strip())
            assert (mistake.image is None) == (pattern == "text_only")
        assert found["interval"][0] < right.mean() < found["interval"][1]


def test_several_labels_a_row(lab):
    records = [
        each | {"label": f"{each['label']}|{'odd' * (n % 2)}"}
        for n, each in enumerate(noisy_survey(lab.folder))
    ]
    run = lab.train(
        *words_for(save(lab.folder / "rows.csv", records), "data.label_separator=|"), "method=gaussian"
    )
    test, names = [each for each in records if each["split"] == "test"], run.results["classes"]
    truths = np.array([[name in each["label"] for name in names] for each in test])
    said = np.array([[name in each.labels for name in names] for each in answers_to(run, test, "all")])
    assert_by_class(run.results["by_class"], truths, said, names)
    swaps = (truths & ~said).T.astype(int) @ (said & ~truths) / truths.sum(0)[:, None]
    found = {
        (each["label"], each["prediction"]): each["share"]
        for each in run.results["by_pattern"]["all"]["confused"]
    }
    assert found and found == {
        (names[a], names[b]): pytest.approx(swaps[a, b]) for a, b in np.argwhere(swaps)
    }


def test_alone_a_sites_line_is_its_own_models_score(lab):
    records = noisy_survey(lab.folder)
    swapped = {"red": "green", "green": "blue", "blue": "red"}
    records = [
        each | {"label": swapped[each["label"]]} if each["client"] == "Oslo" else each for each in records
    ]
    run = lab.train(
        *words_for(save(lab.folder / "rows.csv", records)),
        "method=gaussian",
        "partition=column",
        "aggregator=local",
    )
    for site, found in run.results["by_site"].items():
        own = [each for each in records if (each["client"], each["split"]) == (site, "test")]
        answers = fedmm.load(run.folder).predict_many(
            [lab.folder / each["image"] for each in own], [each["text"] for each in own], client=site
        )
        right = [answer.label == each["label"] for answer, each in zip(answers, own, strict=True)]
        assert (found["accuracy"], found["rows"]) == (pytest.approx(np.mean(right)), len(own))
    by_all = run.results["metrics"]["accuracy"]
    assert np.mean([found["accuracy"] for found in run.results["by_site"].values()]) > by_all + 0.1
