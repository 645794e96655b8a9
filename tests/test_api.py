"""A finished run as a service."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pandas
import pytest
import torch
from lab import Lab
from PIL import Image
from surveys import noisy_survey, reopen, save, words_for
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app
from fedmm.encoders.pretrained import Pretrained
from fedmm.testing.lab import without_pages


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    """Every site has its own model, and texts are generated and judged."""
    lab = Lab(tiny, tmp_path_factory.mktemp("trained"))
    words = words_for(save(lab.folder / "rows.csv", noisy_survey(lab.folder, 54)), "partition=column")
    with without_pages():
        return lab.train(
            *words,
            "aggregator=local",
            *lab.blip(),
            "completion.text={caption_model: null, retries: 1}",
            f"completion.agreement.model={tiny['clip']}",
        ).folder


def requests(folder, count=9):
    return [
        (None if n % 3 == 1 else folder / f"{n}.png", None if n % 3 == 2 else f"red {n}")
        for n in range(count)
    ]


def chances(predictions):
    return [chance for each in predictions for chance in each.probabilities.values()]


def test_models_load_once_and_nothing_is_written_printed_or_kept(trained, tmp_path, monkeypatch, capfd):
    before = {path: path.stat().st_mtime_ns for path in trained.parent.rglob("*")}
    run, (first, *later) = (
        fedmm.load(trained, f"cache_dir={tmp_path}"),
        [requests(trained.parent)[n::3] for n in range(3)],
    )
    for image, text in (first[0], later[0][0], later[1][0]):
        run.predict(image, text, client="Oslo")
    monkeypatch.delattr(Pretrained, "load")
    for image, text in requests(trained.parent, 9):
        run.predict(image, text, client="Alta")
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
    assert {path: path.stat().st_mtime_ns for path in trained.parent.rglob("*")} == before
    assert all(len(encoder._in_memory) <= 1 for encoder in run._saved.encoders.used.values())


def test_one_many_and_the_command_agree(trained, tmp_path):
    run, asked = fedmm.load(trained), requests(trained.parent)
    images, texts = zip(*asked, strict=True)
    singly = [
        run.predict(Image.open(image) if image and text else image, text, client="Oslo")
        for image, text in asked
    ]
    *many, nothing = run.predict_many([*images, None], pandas.Series([*texts, None]), client="Oslo")
    assert nothing is None and chances(many) == pytest.approx(chances(singly), abs=1e-5)
    assert run.predict_many(texts=[], client="Oslo") == []

    table = save(
        tmp_path / "new.jsonl",
        [{"image": image and str(image), "text": text} for image, text in [*asked, (None, None)]],
    )
    for top in ("1", "5"):  # its own file may be replaced
        words = ["predict", trained, table, "--out", tmp_path / "out.jsonl", "--client", "Oslo", "--top", top]
        assert CliRunner().invoke(app, [*map(str, words)]).exit_code == 0
    *lines, blank = reopen(tmp_path / "out.jsonl")
    assert set(blank.values()) == {None} and "top_4" not in blank
    for line, answer in zip(lines, singly, strict=True):
        ranked = sorted(answer.probabilities.items(), key=lambda pair: -pair[1])
        assert [
            (line[f"top_{n}"], pytest.approx(line[f"top_{n}_probability"], abs=1e-5)) for n in (1, 2, 3)
        ] == ranked


def test_many_takes_lists_of_one_length(trained):
    run = fedmm.load(trained)
    for given, message in (
        ({}, "as lists"),
        ({"texts": "red"}, "as lists"),
        ({"texts": {"red", "blue"}}, "as lists"),
        ({"texts": pandas.DataFrame({"text": ["red"]})}, "as lists"),
        ({"images": [None], "texts": ["red", "blue"]}, "1 images and 2 texts"),
        ({"images": [None, "absent.png"]}, "At index 1: absent.png is not a file"),
    ):
        with pytest.raises(fedmm.UserError, match=message):
            run.predict_many(**given, client="Oslo")


def test_threads_that_ask_different_sites_from_a_cold_start_get_their_own_answers(trained):
    asked = [(*pair, site) for pair in requests(trained.parent, 4) for site in ("Alta", "Bergen", "Oslo")]
    alone, shared = fedmm.load(trained), fedmm.load(trained)
    expected = [alone.predict(image, text, client=site) for image, text, site in asked]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda each: shared.predict(*each[:2], client=each[2]), asked)) == expected
    assert expected[0] != expected[1]


def test_a_prediction_in_one_thread_does_not_change_what_another_trains(lab, no_pages):
    words = ["method.summary_dropout=0.5", "federation.rounds=3"]
    quiet = lab.train(*words)
    served, stop, answers = fedmm.load(quiet.folder), threading.Event(), []

    def serve():
        while not stop.is_set():
            answers.append(served.predict(text="a red circle"))

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        disturbed = lab.train(*words, output="disturbed")
    finally:
        stop.set()
        thread.join()
    torch.testing.assert_close(disturbed.weights, quiet.weights, rtol=0, atol=0)
    assert len(answers) > 2 and all(each == answers[0] for each in answers)
