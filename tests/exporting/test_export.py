"""An export answers as its run does, in a program that has neither fedmm nor torch."""

import base64
import itertools
import json
import shutil
import subprocess
import sys
import threading
from http.client import HTTPConnection

import pandas
import pytest
import serve
from consortium import command
from lab import REPOSITORY
from PIL import Image
from records import FIELD_VALUES, records, words_for_records
from surveys import noisy_survey, save

import fedmm
from fedmm.commands.export import export
from fedmm.exporting import model, predictor
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "fedmm", "transformers", "socket"]))
sys.path.insert(0, sys.argv[1])
from predictor import Predictor
print(json.dumps(Predictor(sys.argv[1]).predict(image=sys.argv[2], text="red")))
"""
WRITTEN = {}


@pytest.fixture
def encoders_written_once(monkeypatch, tmp_path_factory):
    """To trace one takes seconds, and these tests differ only in their heads."""
    write = model.write_encoder

    def copied(encoder, folder, name):
        if (key := (type(encoder), encoder.source.name, name)) not in WRITTEN:
            (place := tmp_path_factory.mktemp("encoder")).joinpath("encoders").mkdir()
            WRITTEN[key] = place, write(encoder, place, name)
        shutil.copytree(WRITTEN[key][0], folder, dirs_exist_ok=True)
        return WRITTEN[key][1]

    monkeypatch.setattr(model, "write_encoder", copied)


def on_survey(lab, *more, label=lambda row: row["label"]):
    rows = [row | {"label": label(row)} for row in noisy_survey(lab.folder, 54)]
    table = save(lab.folder / "rows.csv", rows)
    return lab.train(
        f"data={{name: table, root: {table}}}", "partition=column", "encoders.reading=whole", *more
    )


def assert_same_answers(lab, run, inputs, client=None):
    export(run.folder, lab.folder / "model", client=client)
    ours, theirs = serve.load(lab.folder / "model"), fedmm.load(run.folder)
    patterns = [own for size in (1, 2, len(inputs)) for own in itertools.combinations(inputs, size)]
    for names in patterns:
        given = {name: inputs[name] for name in names}
        found, expected = ours.predict(**given), theirs.predict(**given, client=client)
        assert found == pytest.approx(expected.probabilities, abs=1e-4)
        assert (tuple(found.labels), found.unfamiliar) == (expected.labels, expected.unfamiliar)
        assert tuple(found.unfamiliar_inputs) == expected.unfamiliar_inputs
    return ours


def an_image_and_a_text(lab):
    return {"image": lab.folder / "1.png", "text": "a green photo of a red square \ud83d. " * 30}


@pytest.mark.soak
def test_a_tables_model_leaves_home_with_no_row_and_is_served(lab, encoders_written_once):
    tiny, out = lab.tiny, lab.folder / "model"
    models = (
        f"encoders={{image: [{tiny['vit']}, {tiny['open_vit']}], text: [{tiny['bert']}, {tiny['open_vit']}]}}"
    )
    run = on_survey(lab, models, "method=gaussian", label=lambda row: f"<{row['label']}>*")
    exported = assert_same_answers(lab, run, an_image_and_a_text(lab))
    alone = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, out, lab.folder / "1.png"])
    assert json.loads(alone) == pytest.approx(exported.predict(lab.folder / "1.png", "red"))

    for file in (each for each in out.rglob("*") if each.is_file() and each.suffix != ".pyc"):
        for private in (lab.folder, tiny["vit"], REPOSITORY, "red red red a"):
            assert str(private).encode() not in file.read_bytes(), file
    card = (out / "README.md").read_text()
    assert r"\<red\>\*" in card and "| Text only |" in card and "without differential privacy" in card
    assert run.results["models"]["encoders.text"]["revision"] in card

    def post(body, path="/predict"):
        connection = HTTPConnection(*server.server_address, timeout=60)
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body))
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with serve.server_for(exported, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        status, answer = post({"image": base64.b64encode((lab.folder / "1.png").read_bytes()).decode()})
        expected = exported.predict(lab.folder / "1.png")
        assert (status, answer["top"], answer["unfamiliar"]) == (200, expected, expected.unfamiliar)
        for body in (b"{", [], {}, {"age": 3}, {"text": {}}, {"image": str(lab.folder / "1.png")}):
            status, answer = post(body)
            assert status == 400 and answer["error"]
        assert post(b"", "/")[0] == 404 and server.server_address[0] == "127.0.0.1"
        server.shutdown()

    other = lab.train("method=gaussian", output="other")
    with pytest.raises(UserError, match="holds the export of another model"):
        export(other.folder, out)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("words", "client"),
    [
        (["method=gaussian", "privacy.epsilon=8", "data.label_separator=|"], None),
        (["method=gaussian", "aggregator=local", "encoders.reading=drawn"], "Oslo"),
        (["method=linear", "data.label_separator=|", "precision=bf16"], None),
    ],
)
def test_other_heads_answer_alike(lab, encoders_written_once, words, client):
    run = on_survey(lab, *words, label=lambda row: row["label"] + "|warm" * (row["label"] == "red"))
    assert_same_answers(lab, run, an_image_and_a_text(lab), client)
    assert ("differentially private" in (lab.folder / "model/README.md").read_text()) == (
        "epsilon" in words[1]
    )


@pytest.mark.soak
def test_a_record_is_read_by_its_columns_names(lab, encoders_written_once):
    words = words_for_records(lab.folder / "rows.csv", records(lab.folder, 90), text=["Dr. note", "history"])
    run = lab.train(*words, f"data.field_values={FIELD_VALUES}")
    side = [lab.folder / "side 1 0.png", Image.new("LA", (5, 9))]
    inputs = {
        "front": lab.folder / "2.png",
        "side": side,
        "Dr. note": ["red", "blue"],
        "age": "450",
        "sex": "f",
    }
    exported = assert_same_answers(lab, run, inputs)
    assert exported.predict(age=50, sex="other", ticket="NA", history=pandas.NA) == exported.predict(age=50.0)
    with pytest.raises(ValueError, match="no input 'Age'"):
        exported.predict(Age=50)


@pytest.mark.soak
def test_a_prompt_method_leaves_its_text_tower_behind(lab):
    run = on_survey(lab, "method=maple", "federation.rounds=1")
    assert_same_answers(lab, run, {"image": lab.folder / "1.png"})
    assert {file.name for file in (lab.folder / "model/encoders").iterdir()} == {
        "image_0.onnx",
        "image_0.onnx.data",
    }


@pytest.mark.soak
def test_an_export_that_differs_from_its_run_is_not_written(lab, encoders_written_once, monkeypatch):
    run = on_survey(lab, "method=gaussian")
    monkeypatch.setattr(predictor, "UPRIGHT", {})
    with pytest.raises(UserError, match="does not answer as the run does"):
        export(run.folder, lab.folder / "model")
    assert not list((lab.folder / "model").iterdir())


def test_what_cannot_be_exported_is_refused_by_name(lab):
    out = lab.folder / "model"
    mixed = lab.train("federation.rounds=1")
    assert "fedmvp cannot be exported" in command("export", mixed.folder, "--out", out, status=1)
    filled = lab.train("method=gaussian", "completion.text=retrieval", output="filled")
    with pytest.raises(UserError, match=r"add completion\.text=placeholder"):
        export(filled.folder, out)
    out.mkdir()
    (out / "README.md").write_text("mine")
    with pytest.raises(UserError, match="did not write"):
        export(filled.folder, out, ["completion.text=placeholder"])
