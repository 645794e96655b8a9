"""`fedmm train TABLE`."""

import csv

import pandas
import pytest
from toys import Colours
from typer.testing import CliRunner

import fedmm
from fedmm.cli import app
from fedmm.config.files import load_config
from fedmm.data.dataset_table import rows_of
from fedmm.utils.errors import UserError

NAMES = ["red", "green", "blue"]


@pytest.fixture
def table(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    lines = []
    for number, row in enumerate(rows_of(Colours(Colours.Options(name="")).load())):
        (lab.folder / f"{number}.png").write_bytes(row.picture.read())
        cells = [f"{number}.png", row.texts[0], NAMES[row.label], ("Alta", "Oslo")[number % 2]]
        lines.append(dict(zip(("image", "text", "label", "client"), cells, strict=True)))
    return pandas.DataFrame(lines)


@pytest.fixture
def tiny_words(lab):
    return [
        f"encoders={{image: {lab.tiny['vit']}, text: {lab.tiny['bert']}}}",
        "cache_dir=cache",
        "trackers=[]",
    ]


def invoke(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_a_table_is_inspected_trained_by_site_and_predicted(table, tiny_words):
    table.to_csv("Birds.CSV", index=False, sep=";")
    assert "down and up: at most" in invoke("inspect", "Birds.CSV", *tiny_words)
    assert "Site Alta" in invoke("train", "Birds.CSV", *tiny_words)
    results = fedmm.load("runs/Birds").results
    assert (results["method"], results["sites"], results["metrics"]["accuracy"]) == (
        "gaussian",
        ["Alta", "Oslo"],
        1,
    )
    invoke("predict", "runs/Birds", "Birds.CSV", "--out", "answers.csv")
    assert list(pandas.read_csv("answers.csv").prediction) == list(table.label)


def test_sites_are_clients_unless_there_are_none_or_the_user_deals_the_rows(table):
    def clients(frame, *words):
        frame.to_excel("rows.xlsx", index=False)
        config = load_config(["rows.xlsx", *words])
        return config.partition.name, config.federation.clients

    assert clients(table)[0] == "column"
    assert clients(table.rename(columns={"client": "Site"}), "data.columns.client=site")[0] == "column"
    assert clients(table.drop(columns="client")) == clients(table.assign(client="")) == ("iid", 1)
    assert clients(table, "partition=dirichlet", "federation.clients=4") == ("dirichlet", 4)


@pytest.mark.parametrize("method", ["gaussian", "linear"])
@pytest.mark.parametrize(("kept", "absent"), [("image", "text"), ("text", "image")])
def test_a_table_of_one_modality_needs_no_model_of_the_other(
    table, tiny_words, no_pages, method, kept, absent
):
    table.drop(columns=absent).to_csv("rows.csv", index=False)
    run = fedmm.run("rows.csv", *tiny_words, f"method={method}", f"encoders.{absent}=no/such-model")
    assert run.results["modalities"] == [kept] and run.results["metrics"]["accuracy"] == 1
    assert run.predict(**{kept: table[kept][0]}).label == "red"
    with pytest.raises(UserError, match=f"nothing to read. Give {kept}"):
        run.predict(**{absent: table[absent][0]})


def test_pictures_under_another_heading_are_not_ignored(table, tiny_words):
    table.rename(columns={"image": "photo"}).to_csv("rows.csv", index=False)
    with pytest.raises(UserError, match=r"Set data.columns.image=photo"):
        fedmm.run("rows.csv", *tiny_words)


@pytest.mark.parametrize(("name", "message"), [("absent.csv", "is not a file"), ("old.xls", "reads no .xls")])
def test_a_table_that_cannot_be_read_is_named_as_a_table(table, name, message):
    table.to_csv("old.xls", quoting=csv.QUOTE_ALL)
    with pytest.raises(UserError, match=message):
        fedmm.run(name)


def test_texts_in_a_script_that_the_model_lacks_draw_a_warning(table, tiny_words):
    table.to_csv("known.csv", index=False)
    table.assign(text="красная птица").to_csv("unknown.csv", index=False)
    assert "does not know" not in invoke("inspect", "known.csv", *tiny_words)
    assert "100% of the texts are mostly tokens that" in invoke("inspect", "unknown.csv", *tiny_words)
