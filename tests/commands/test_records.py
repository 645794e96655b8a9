import json
import random

import pytest
import torch
import yaml
from consortium import SITES, command
from lab import Lab
from records import COLUMNS, FIELD_VALUES, INPUTS, NOTES, records, words_for_records
from safetensors.torch import load_file
from surveys import reopen, save

import fedmm
from fedmm.assembly.dataset import load_data
from fedmm.utils.errors import UserError

FIELDS_ALONE = {"image": None, "text": None}


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    lab = Lab(tiny, tmp_path_factory.mktemp("records"))
    rows = records(lab.folder)
    return lab, rows, lab.train(*words_for_records(lab.folder / "rows.csv", rows))


def test_all_inputs_beat_any_one_and_each_has_its_scores_and_its_line_on_the_page(trained):
    *_, run = trained
    metrics, page = run.results["metrics"], (run.folder / "report.html").read_text()
    assert metrics["accuracy"] > max(metrics[f"{name}_only_accuracy"] for name in INPUTS) + 0.05
    assert metrics["no_ticket_accuracy"] == metrics["accuracy"] > metrics["no_side_accuracy"]
    assert metrics["no_front_rows"] == metrics["rows"] > metrics["front_only_rows"] > metrics["complete_rows"]
    assert all(f"Without {name}" in page and f"Only {name}" in page for name in INPUTS)
    assert run.results["fields"]["sex"] == ["F", "M"] and not run.results["warnings"]


@pytest.mark.usefixtures("no_pages")
def test_three_notes_that_agree_count_as_one_and_noise_as_nothing(trained):
    lab, rows, run = trained
    words = words_for_records(lab.folder / "rows.csv", rows, text=NOTES[0], fields=["age"])
    few, every = fedmm.load(lab.train(*words, output="few").folder), fedmm.load(run.folder)
    one = few.predict(text=rows[0][NOTES[0]], age=50).probabilities
    three = every.predict(
        **{name: rows[0][name] for name in NOTES}, age=50, sex="f", ticket=0.5
    ).probabilities
    assert three == pytest.approx(one, abs=0.03) and min(one.values()) < 0.2


def test_predict_evaluate_inspect_and_python_take_the_same_inputs(trained):
    lab, rows, run = trained
    test = [row for row in rows if row["split"] == "test"]
    command("predict", run.folder, save(lab.folder / "new.xlsx", test), "--out", lab.folder / "answers.csv")
    answers = reopen(lab.folder / "answers.csv")
    assert sum(row["prediction"] == row["label"] for row in answers) == round(
        len(test) * run.results["metrics"]["accuracy"]
    )

    cells = {name: [row[name] for row in test[:4]] for name in INPUTS}
    for name in COLUMNS["image"]:
        cells[name] = [[lab.folder / file for file in cell.split(";") if file] for cell in cells[name]]
    found = [each.probability for each in fedmm.load(run.folder).predict_many(**cells)]
    assert found == pytest.approx([float(row["probability"]) for row in answers[:4]], abs=1e-4)

    command("evaluate", run.folder, lab.folder / "new.xlsx", "--out", lab.folder / "scores")
    assert json.loads((lab.folder / "scores/results.json").read_text())["metrics"] == run.results["metrics"]
    assert "side (image), history (text)" in command(
        "inspect", run.folder / "config.yaml", f"output={lab.folder / 'seen'}"
    )
    with pytest.raises(UserError, match=r"no input 'ages'\. Did you mean 'age'"):
        fedmm.load(run.folder).predict(ages=3)


@pytest.mark.usefixtures("no_pages")
@pytest.mark.parametrize(
    "words", [["method=linear", "federation.rounds=4"], ["data.label_separator=|"]], ids=str
)
def test_linear_and_several_labels_learn_from_records(trained, words):
    lab, rows, _ = trained
    metrics = lab.train(
        *words_for_records(lab.folder / "rows.csv", rows, *words), output=words[0][:4]
    ).results["metrics"]
    assert metrics["auroc"] > max(metrics[f"{name}_only_auroc"] for name in INPUTS)


@pytest.mark.usefixtures("no_pages")
def test_an_input_that_gives_the_label_away_is_named(trained):
    lab, rows, _ = trained
    rows = [row | {"code": row["label"].upper()} for row in rows]
    run = lab.train(
        *words_for_records(lab.folder / "leaky.csv", rows, **FIELDS_ALONE, fields=["age", "code"]),
        output="leaky",
    )
    assert [warning[:39] for warning in run.results["warnings"]] == [
        "The input 'code' alone gives the label."
    ]


@pytest.mark.parametrize(
    ("words", "columns", "cause"),
    [
        (["method=fedmvp"], {}, "fedmvp reads one image and one text, and these rows have the inputs front"),
        (["method=fedvit"], {"image": "side", "text": None, "fields": []}, "fedvit reads one image a row"),
        (["completion.text=retrieval"], {}, "Generators fill one image or one text"),
        (["missing.ratio=0.5"], {}, "Gaps are simulated only"),
        (["privacy.epsilon=8"], {}, "Declare those of age, sex, ticket"),
        ([], {"fields": ["age", "label"]}, "'label' is named twice"),
    ],
)
def test_what_cannot_read_records_says_so(trained, words, columns, cause):
    lab, rows, _ = trained
    with pytest.raises(UserError, match=cause):
        lab.train(*words_for_records(lab.folder / "rows.csv", rows, *words, **columns), output="refused")


@pytest.mark.usefixtures("no_pages")
@pytest.mark.parametrize("privacy", [{"exact": True}, {"epsilon": 30}], ids=str)
@pytest.mark.soak
def test_sites_send_records_under_masks(trained, privacy):
    lab, rows, _ = trained
    (folder := lab.folder / next(iter(privacy))).mkdir()
    keys = {site: command("keygen", "--out", folder / f"{site}.key").splitlines()[-1] for site in SITES}
    data = {
        "name": "table",
        "class_names": ["blue", "green", "red"],
        "columns": COLUMNS,
        "field_values": FIELD_VALUES,
    }
    settings = yaml.safe_load(lab.file.read_text()) | {"data": data, "method": "gaussian", "privacy": privacy}
    (plan := folder / "plan.yaml").write_text(yaml.safe_dump(settings | {"sites": keys}))
    for site in SITES:
        table = save(lab.folder / f"{site}.csv", [row for row in rows if row["client"] == site])
        command("contribute", plan, table, "--key", folder / f"{site}.key", "--out", folder / site)
    command("combine", plan, *(folder / site for site in SITES), "--out", folder / "shared")
    command("evaluate", folder / "shared", lab.folder / "rows.csv", "--out", folder / "scores")
    scores = json.loads((folder / "scores/results.json").read_text())
    assert scores["metrics"]["accuracy"] > 0.6 and scores["gain"]["own"] > 0.6
    if "exact" in privacy:
        words = [
            f"data.root={lab.folder / 'rows.csv'}",
            "method.calibration=own_rows",
            f"output={folder / 'simulated'}",
        ]
        command("train", plan, *words)
        models = (load_file(folder / each / "model.safetensors") for each in ("shared", "simulated"))
        torch.testing.assert_close(*models, rtol=5e-3, atol=5e-3)


def answers(count, seed=0):
    """Twelve questions, and a label that has nothing to do with them."""
    draw = random.Random(seed)
    return [
        {f"q{n}": draw.choice("abcd") for n in range(12)} | {"label": draw.choice("xy")} for _ in range(count)
    ]


def test_repeated_records_stay_on_one_side_and_are_known_again_without_a_column(lab, no_pages):
    rows, fields = answers(40) * 3, [f"q{n}" for n in range(12)]
    words = words_for_records(lab.folder / "rows.csv", rows, "partition=iid", **FIELDS_ALONE, fields=fields)
    run, splits = lab.train(*words), load_data(lab.config(*words)).splits
    assert not {str(row.values) for row in splits.train} & {str(row.values) for row in splits.test}
    narrower = [
        {key: own for key, own in row.items() if key != "q3"} for row in [*rows, *answers(10, seed=1)]
    ]
    command("evaluate", run.folder, save(lab.folder / "new.csv", narrower), "--out", lab.folder / "scores")
    assert (
        json.loads((lab.folder / "scores/results.json").read_text())["metrics"]["rows"]
        == len(splits.test) + 10
    )


def test_a_category_of_one_patient_is_not_stored(lab):
    rows = [
        {"patient": n // 3, "town": f"town {min(n // 3, 4)}", "label": "xy"[n // 3 % 2]} for n in range(45)
    ]
    words = words_for_records(
        lab.folder / "rows.csv", rows, "partition=iid", **FIELDS_ALONE, fields=["town"], group="patient"
    )
    assert load_data(lab.config(*words)).splits.fields == {"town": ("town 4",)}
