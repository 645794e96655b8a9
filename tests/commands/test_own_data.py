"""From a user's table to predictions: inspect, train, predict and the Python API."""

import csv
import json
import re
import resource
import shutil

import pandas
import pytest
import torch
from lab import SavedRun, predict_table
from PIL import Image
from toys import Colours
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app
from fedmm.commands.inspect import inspect
from fedmm.data.dataset_table import rows_of
from fedmm.data.images.transforms import View
from fedmm.utils.errors import UserError

NAMES = ["red", "green", "<b>=blue"]
LEARN = ["method=toys:Linear", "federation.local_epochs=4", "optim.lr=0.05"]


@pytest.fixture
def words(lab):
    """Settings for a table of three sites, with blanks. The first site has no test row."""
    (folder := lab.folder / "survey").mkdir()
    lines = [["Photo", "Notes", "label", "Site", "split"]]
    for number, row in enumerate(rows_of(Colours(Colours.Options(name="", rows_per_class=10)).load())):
        (folder / f"{number}.png").write_bytes(row.picture.read())
        is_test = number % 10 > 6
        image, text = (
            f"{number}.png" * (number % 10 != 1),
            f"{row.texts[0]} {number}" * (number % 10 not in (2, 7)),
        )
        site = ("Bergen", "Oslo")[number % 2] if is_test else ("Alta", "Bergen", "Oslo")[number % 3]
        lines.append([image, text, NAMES[row.label], site, "test" if is_test else "train"])
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(lines)
    columns = "{image: photo, text: notes, client: site}"
    return [f"data={{name: table, root: {folder / 'rows.csv'}, columns: {columns}}}", "partition=column"]


def read(path):
    return pandas.read_csv(path, keep_default_na=False)


@pytest.mark.soak
def test_a_moved_run_predicts_what_it_scored_without_its_data(lab, words, monkeypatch):
    run = lab.train(*words, *LEARN, *lab.blip())
    assert "<b>=blue" not in (run.folder / "report.html").read_text()
    moved, rows = run.folder.rename(lab.folder / "moved"), (lab.folder / "survey").rename(lab.folder / "new")
    shutil.rmtree(lab.folder / "cache")
    monkeypatch.chdir(lab.folder)
    result = CliRunner().invoke(
        app, ["predict", "moved", "new/rows.csv", "--out", "out.csv", "cache_dir=other", "--trust-code"]
    )
    assert result.exit_code == 0, result.output

    given, out = read(rows / "rows.csv"), read("out.csv")
    pandas.testing.assert_frame_equal(out.iloc[:, :5], given)
    assert list(out.columns[5:]) == ["prediction", "probability"]
    test = out[out.split == "test"]
    assert (test.prediction == test.label).mean() == run.results["metrics"]["accuracy"] > 0.6
    assert run.results["by_site"]["Oslo"]["rows"] == 6

    loaded = fedmm.load(moved, "cache_dir=other")
    for row in out.iloc[:3].itertuples():  # both, a text alone, a picture alone
        found = loaded.predict((row.Photo and rows / row.Photo) or None, row.Notes)
        assert (found.label, found.probability) == (row.prediction, pytest.approx(row.probability, abs=1e-5))
        assert sum(found.probabilities.values()) == pytest.approx(1)
    assert loaded.predict(Image.open(rows / "0.png"), out.Notes[0]).probability == pytest.approx(
        out.probability[0]
    )


def test_each_site_is_scored_and_answered_by_its_own_model(lab, words, no_pages):
    run = lab.train(*words, "method=toys:Linear", "aggregator=local", "scenario=personalised")
    assert run.results["sites"] == ["Alta", "Bergen", "Oslo"]
    assert [(each["client"], each["rows"]) for each in run.results["by_client"]] == [(1, 3), (2, 6)]
    table, out = lab.folder / "survey/rows.csv", lab.folder / "out.csv"
    predict_table(run.folder, table, out)
    own = read(out)
    predict_table(run.folder, table, out, client=" oslo")
    assert list((read(out).probability - own.probability).abs() < 1e-6) == list(own.Site == "Oslo")
    oslo = own[(own.Site == "Oslo") & (own.split == "test")]
    assert (oslo.prediction == oslo.label).mean() == pytest.approx(run.results["by_client"][1]["accuracy"])

    with pytest.raises(UserError, match=r"every client has its own model.*Alta, Bergen, Oslo"):
        fedmm.load(run.folder).predict(text="red")
    table.write_text("notes,site\nred,Molde\n")
    with pytest.raises(UserError, match=r"No client of the run in row 2 \(Molde\)"):
        predict_table(run.folder, table, lab.folder / "other.csv")


def test_a_prompt_method_takes_new_class_names_and_answers_no_row_without_a_picture(lab, words, no_pages):
    settings = {
        "data": {"name": "toys:Colours"},
        "method": "promptfl",
        "federation": {"clients": 2, "rounds": 1},
    }
    run = fedmm.run(
        settings,
        f"output={lab.folder / 'run'}",
        f"encoders.clip={lab.tiny['clip']}",
        f"cache_dir={lab.folder}",
        "trackers=[]",
    )
    picture = lab.folder / "survey/0.png"
    before, new = run.predict(picture), run.predict(picture, classes=["blue", "pink", "red"])
    ratios = [each.probabilities["red"] / each.probabilities["blue"] for each in (before, new)]
    assert (list(new.probabilities), ratios[0]) == (
        ["blue", "pink", "red"],
        pytest.approx(ratios[1], rel=1e-4),
    )
    assert run.predict(picture) == before
    with pytest.raises(UserError, match=r"nothing to read. Give image"):
        run.predict(float("nan"), "red")

    for kind, reader in (
        ("xlsx", pandas.read_excel),
        ("parquet", pandas.read_parquet),
        ("jsonl", lambda path: pandas.read_json(path, lines=True)),
    ):
        out = lab.folder / f"out.{kind}"
        predict_table(
            run.folder, lab.folder / "survey/rows.csv", out, ["data.columns.image=photo"], classes=["a", "b"]
        )
        assert list(reader(out).prediction.isin(["a", "b"])) == [number % 10 != 1 for number in range(30)]


def test_predict_refuses_mistakes_and_overwrites_nothing_of_the_users(lab, words, no_pages):
    run = lab.train(
        *words, "method=toys:Linear", f"encoders.image={shutil.copytree(lab.tiny['vit'], lab.folder / 'vit')}"
    )
    table, out = lab.folder / "survey/rows.csv", lab.folder / "out.csv"
    (precious := lab.folder / "precious.csv").write_text("prediction,probability,note\n1,2,3\n")
    for arguments, message in (
        ((lab.folder, table, out), "not a finished run"),
        ((run.folder, table, table), "is the table itself"),
        ((run.folder, table, precious), "does not hold predictions"),
        ((run.folder, table, run.folder / "rounds.jsonl"), "does not hold predictions"),
        ((run.folder, table, lab.folder / "out.txt"), "End its name in .csv"),
        ((run.folder, precious, out), "no header with the columns 'photo' or 'notes'"),
        ((run.folder, table, out, ["data.columns.client=stie"]), "no column 'stie'"),
        ((run.folder, table, out, ["seed=1"]), "seed cannot change"),
        ((run.folder, table, out, [], None, ["a", "b"]), "Linear knows only the classes"),
    ):
        with pytest.raises(UserError, match=message):
            predict_table(*arguments)
    assert (precious.read_text(), out.exists()) == ("prediction,probability,note\n1,2,3\n", False)

    elsewhere = (lab.folder / "vit").rename(lab.folder / "elsewhere")
    with pytest.raises(UserError, match=r"Set encoders.image"):
        predict_table(run.folder, table, out)
    predict_table(run.folder, table, out, [f"encoders.image={elsewhere}"])
    with pytest.raises(UserError, match="already has a column 'prediction'"):
        predict_table(run.folder, out, lab.folder / "again.csv")
    (elsewhere / "README.md").write_text("tuned again")
    with pytest.raises(UserError, match="not the model that the run"):
        predict_table(run.folder, table, out, [f"encoders.image={elsewhere}"])


def test_a_saved_run_asks_the_hub_for_the_revision_that_it_trained_with(lab, no_pages):
    run = lab.train("method=toys:Linear", "federation.rounds=1")
    run.results["models"]["encoders.text"] = {"name": "someone/bert", "revision": "c0ffee"}
    (run.folder / "results.json").write_text(json.dumps(run.results))
    assert SavedRun(run.folder).config.encoders.text == "someone/bert@c0ffee"


def figure(pattern, text):
    return float(re.search(pattern, text)[1].replace(",", ""))


@pytest.mark.parametrize("method", ["fedmvp", "fedotp"])
def test_inspect_foretells_the_runs_work_without_reading_weights(
    lab, words, monkeypatch, capsys, no_pages, method
):
    words += [
        f"method={method}",
        "completion.image=retrieval",
        "encoders.views=2",
        "federation.participation=0.67",
    ]
    words += ["completion.text=drop", "scenario=personalised"]
    with monkeypatch.context() as patch:
        patch.delattr("fedmm.encoders.pretrained.Pretrained.load_frozen")
        inspect(lab.config(*words))
    told, run = capsys.readouterr().out, lab.train(*words)
    assert (
        figure(r"To generate: (\S+) images", told)
        == run.completion["generated"]["image"] + run.completion["failed"]
        > 0
    )
    assert figure(r"down and up: (\S+)", told) == run.results["communicated_values"]
    encoded = next(iter(run.results["features"].values()))["encoded"]
    # A retrieved picture turns out to be one that is encoded anyway.
    assert 0 <= figure(r"about (\S+) images", told) - encoded <= 2 * 3
    capsys.readouterr()
    inspect(lab.config(*words))
    assert "To generate: 0 images" in (told := capsys.readouterr().out)
    assert "about 0 images" in told


def test_the_foretold_sizes_are_those_of_the_features(lab):
    encoders, texts = lab.encoders(), ["red", "a blue star"]

    views = [View(lab.complete().after.test[0].picture)]
    for encoder, items in (
        (encoders.image, views),
        (encoders.clip_features(True), views),
        (encoders.text, texts),
    ):
        assert encoder.mean_bytes(items) * len(items) == sum(each.nbytes for each in encoder.encode(items))


def test_inspect_warns_of_leaks_and_draws_the_clients(lab, words, capsys):
    table = lab.folder / "survey/rows.csv"
    shutil.copy(table.parent / "0.png", table.parent / "9.png")
    table.write_text(table.read_text().replace("red red red red red is 8", "RED red red is 0!"))
    inspect(lab.config(*words))
    told = capsys.readouterr().out
    assert "1 test row(s) have the same picture as a training row: 9.png" in told
    assert "1 test row(s) have the same text as a training row: 8.png" in told
    assert "66.7% of the texts contain their own label" in told  # none has "b blue"
    assert re.search(r"Bergen +7 ", told)
    assert (lab.folder / "run/inspection.html").read_text().count("<img") == 2


def flip_a_bit(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def test_a_damaged_cache_entry_is_rebuilt_and_a_damaged_checkpoint_named(lab, no_pages):
    first = lab.train("method=toys:Linear", output="first")
    images, texts = sorted((lab.folder / "cache/features").rglob("*.safetensors"))
    flip_a_bit(images, -2)
    flip_a_bit(texts, texts.read_bytes().index(b"lengths") + 12)
    again = lab.train("method=toys:Linear", output="again")
    assert again.results["features"] == first.results["features"]
    torch.testing.assert_close(again.weights, first.weights, rtol=0, atol=0)

    lab.interrupt(["method=toys:Linear"], write=2)
    flip_a_bit(lab.folder / "run/checkpoint.safetensors", -2)
    with pytest.raises(UserError, match=r"checkpoint.safetensors is damaged"):
        lab.train("method=toys:Linear")


def test_a_full_disk_ends_in_one_message_and_the_run_resumes(lab, no_pages):

    whole = lab.train(output="whole")
    lab.interrupt([], write=2)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limit[1]))  # too little for a checkpoint
    try:
        result = CliRunner().invoke(app, ["train", *lab.words()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert result.exit_code == 1
    assert re.search("Cannot write .*checkpoint.* the free space", result.stderr)
    torch.testing.assert_close(lab.train().weights, whole.weights, rtol=0, atol=0)


def test_resuming_on_an_edited_table_is_refused(lab, words, no_pages):
    lab.interrupt([*words, "method=toys:Linear"], write=2)
    table = lab.folder / "survey/rows.csv"
    table.write_text(table.read_text().replace("is 0", "is 00"))
    with pytest.raises(UserError, match="pictures, texts or labels"):
        lab.train(*words, "method=toys:Linear")
