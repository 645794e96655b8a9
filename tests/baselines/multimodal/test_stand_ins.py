"""Whole runs in which some classes lack a modality, on a paired model that knows colours."""

import json

import pytest
import torch
import yaml
from colour_towers import HUES, palette, words_with
from consortium import command
from lab import SavedRun, StoredRun
from safetensors.torch import load_file
from surveys import save

from fedmm.utils.errors import UserError

LINEAR = ["method=linear", "optim={lr: 0.3, batch_size: 8}", "federation.rounds=4"]
LACKING = "missing={classes_without_image: [red, blue], classes_without_text: [green]}"


@pytest.fixture
def words(lab, colour_clip, no_pages):
    return words_with(lab, colour_clip, palette(lab.folder)[1])


def apart(run, modality):
    return run.results["lacking"][modality]["score"], run.results["metrics"][f"{modality}_only_accuracy"]


@pytest.mark.parametrize("calibration", ["rows", "sums"])
def test_a_class_is_predicted_from_the_modality_that_no_site_has_of_it(lab, words, calibration):
    run = lab.train(*words, f"method.calibration={calibration}", LACKING)
    assert apart(run, "image") == apart(run, "text") == (1, 1) and run.results["metrics"]["accuracy"] == 1
    assert run.results["stand_ins"] == ["image", "text"]
    assert run.results["lacking"]["image"] | {"share": 0} == {
        "classes": ["blue", "red"],
        "filled": 0,
        "rows": 8,
        "score": 1,
        "others_score": 1,
        "share": 0,
    }
    assert not any("no training" in note for note in run.results["data_notes"])
    picture = lab.complete(*words).after.test[0].without("text")
    assert SavedRun(run.folder).predict([picture])[0].label == run.results["classes"][picture.label]


def test_the_page_names_those_classes_and_says_what_was_won_back(lab, colour_clip):
    table = palette(lab.folder, name=lambda hue: f"{hue} <b>")[1]
    run = lab.train(*words_with(lab, colour_clip, table), "missing.classes_without_image=['red <b>']")
    page = (run.folder / "report.html").read_text()
    assert "No training image: red &lt;b&gt;. A paired model stood in for them." in page
    assert "16.7 points" in page  # one class of six, all right


def test_linear_predicts_it_too_and_is_the_better_for_it(lab, words):
    run = lab.train(*words, *LINEAR, LACKING)
    plain = lab.train(*words, *LINEAR, LACKING, "completion.stand_ins=false", output="plain")
    for modality in ("image", "text"):
        (theirs, overall), (plain_theirs, plain_overall) = apart(run, modality), apart(plain, modality)
        assert (theirs, plain_theirs) == (1, 0) and overall > plain_overall


@pytest.mark.parametrize("method", ["gaussian", "linear"])
def test_masking_never_predicts_it_and_the_run_says_so(lab, words, method, capsys):
    alone = [f"encoders.image={lab.tiny['vit']}", f"encoders.text={lab.tiny['bert']}"]
    run = lab.train(*words, *alone, f"method={method}", "missing.classes_without_image=[red]")
    assert apart(run, "image")[0] == 0 and run.results["stand_ins"] == []
    printed = " ".join(capsys.readouterr().out.split())
    assert " points" not in printed  # nothing was won back
    assert "1 class(es) have no training image at any client: red." in printed
    assert "Warning: 1 class(es) have no training image, so the model cannot tell them" in printed


@pytest.mark.parametrize("modality", ["image", "text"])
def test_with_names_that_mean_nothing_the_other_modality_stands_in(lab, colour_clip, modality):
    table = palette(lab.folder, name=list(HUES).index)[1]
    # A second encoder's discriminant may take a colour that it never saw for an extreme one of its own.
    words = words_with(lab, colour_clip, table, f"encoders.{modality}={colour_clip}")
    run = lab.train(*words, f"missing.classes_without_{modality}=[0, 2]")
    assert apart(run, modality) == (1, 1)


@pytest.mark.parametrize("lacking", ["0", "1"])
def test_of_two_nameless_classes_the_one_without_images_is_still_told(lab, colour_clip, lacking):
    records, table = palette(lab.folder, name=list(HUES).index)
    save(table, [each for each in records if each["label"] < 2])
    run = lab.train(*words_with(lab, colour_clip, table), f"missing.classes_without_image=[{lacking}]")
    assert apart(run, "image") == (1, 1)


def test_with_one_row_a_class_names_that_mislead_are_not_trusted(lab, colour_clip):
    table = palette(lab.folder, rows=5, name=lambda hue: [*HUES][[*HUES].index(hue) - 1])[1]
    run = lab.train(*words_with(lab, colour_clip, table), "partition=iid", "federation.clients=1")
    assert run.results["metrics"]["image_only_accuracy"] == 1


def test_rows_that_the_gaps_leave_empty_are_counted(lab, colour_clip, capsys):
    records, table = palette(lab.folder)
    save(table, [each | {"label": "red|green"} if each["label"] == "silver" else each for each in records])
    lab.train(*words_with(lab, colour_clip, table), "data.label_separator=|", LACKING)
    assert "10 training row(s) are left out" in capsys.readouterr().out


@pytest.mark.parametrize("method", [[], LINEAR], ids=str)
@pytest.mark.soak
def test_with_several_labels_too(lab, colour_clip, method):
    table = palette(lab.folder, rows=24)[1]
    words = [*words_with(lab, colour_clip, table), "data.label_separator=|", *method, LACKING]
    with_them, without = lab.train(*words), lab.train(*words, "completion.stand_ins=false", output="without")
    assert (
        with_them.results["metrics"]["image_only_auroc"]
        > 0.97
        > 0.95
        > without.results["metrics"]["image_only_auroc"]
    )


@pytest.mark.soak
def test_a_patients_rows_do_not_vouch_for_each_other(lab, colour_clip, no_pages):
    """Each patient has four equal rows and a label of no meaning, so the honest probability is a half."""
    records, table = palette(lab.folder, rows=10)
    labelled = [each | {"label": f"type {n % 2}", "patient": n} for n, each in enumerate(records)]
    save(table, [each for each in labelled for _ in range(4)])
    words = [*words_with(lab, colour_clip, table), "partition=iid", "federation.clients=1", "data.rules=1"]
    by_row, by_patient = lab.train(*words), lab.train(*words, "data.columns.group=patient", output="patients")
    assert by_patient.weights["image.trust"][0] < 0.5 * by_row.weights["image.trust"][0]


@pytest.mark.soak
def test_the_fit_is_the_same_under_any_partition(lab, words):
    pooled = lab.train(*words, LACKING, "partition=iid", "federation.clients=1")
    torch.testing.assert_close(
        lab.train(*words, LACKING, output="sites").weights, pooled.weights, rtol=2e-3, atol=2e-3
    )


@pytest.mark.soak
def test_where_nothing_is_lacking_linear_is_the_plain_probe(lab, words):
    runs = [lab.train(*words, *LINEAR, f"completion.stand_ins={on}", output=str(on)) for on in (True, False)]
    rows = lab.complete(*words).after.test
    rows += [row.without("image") for row in rows]
    torch.testing.assert_close(
        *(SavedRun(run.folder).logits(rows).log_softmax(1) for run in runs), atol=1e-4, rtol=0
    )


@pytest.mark.soak
def test_linear_hears_from_every_client_once_and_still_vectorises(lab, words):
    words = [*words, *LINEAR, LACKING, "partition=shards", "federation={clients: 6, participation: 0.5}"]
    alone, together = (lab.train(*words, f"speed.together={n}", output=str(n)) for n in (1, 3))
    assert [len(clients) for clients in alone.column("clients")] == [6, 3, 3, 3]
    torch.testing.assert_close(together.weights, alone.weights, rtol=1e-4, atol=1e-5)


@pytest.mark.soak
def test_sites_by_files_get_the_simulations_model(lab, colour_clip):
    """The shop is the only site with red and blue, and has no pictures."""
    records, table = palette(
        lab.folder, client=lambda hue, n: "shop" if hue in ("red", "blue") else f"lab {n % 2}"
    )
    records = [
        each | {"image": ""} if each["client"] == "shop" and each["split"] == "train" else each
        for each in records
    ]
    words = [*words_with(lab, colour_clip, save(table, records)), "method.calibration=own_rows"]
    simulated, config = lab.train(*words), lab.config(*words).as_json()
    plan = {key: config[key] for key in ("encoders", "cache_dir", "trackers")}
    (lab.folder / "plan.yaml").write_text(
        yaml.safe_dump(
            plan | {"data": {"name": "table", "class_names": sorted(HUES)}, "privacy": {"exact": True}}
        )
    )
    files = []
    for site in ("shop", "lab 0", "lab 1"):
        files.append(lab.folder / f"{site}.safetensors")
        own = save(lab.folder / f"{site}.csv", [each for each in records if each["client"] == site])
        command("contribute", lab.folder / "plan.yaml", own, "--out", files[-1])
    printed = command("combine", lab.folder / "plan.yaml", *files, "--out", lab.folder / "shared")
    assert "No training image: blue, red. A paired model stood in for them." in " ".join(printed.split())
    torch.testing.assert_close(
        load_file(lab.folder / "shared/model.safetensors"), simulated.weights, rtol=2e-3, atol=2e-3
    )
    assert apart(simulated, "image") == (1, 1)

    other = f"encoders.image={lab.tiny['vit']}"
    refusal = command(
        "combine", lab.folder / "plan.yaml", *files, other, "--out", lab.folder / "other", status=1
    )
    assert "the revision of encoders.image" in " ".join(refusal.split())


def test_a_site_is_told_that_linear_sends_sums_for_them(lab):
    assert lab.config("method=linear").sent_sums.by_class
    without = lab.config("method=linear", "completion.stand_ins=false").sent_sums
    assert not without.by_class and "the sum of the features" in without.description


@pytest.mark.parametrize(
    "privacy", [["privacy={unit: row, epsilon: 8}"], [*LINEAR, "privacy={unit: client, epsilon: 8}"]], ids=str
)
def test_under_privacy_nothing_is_fitted_on_exact_sums(lab, words, privacy):
    run = lab.train(*words, *privacy, LACKING)
    by_names = ["image", "text"] if run.results["privacy"]["unit"] == "row" else []
    assert run.results["stand_ins"] == by_names and run.results["lacking"] is None
    assert all(
        name in ("prior", "alone") or name.startswith(("heads.", "familiarity.")) for name in run.weights
    )


def test_a_finished_run_keeps_its_stand_ins_and_its_models(lab, words, colour_clip):
    folder = lab.train(*words).folder
    assert set(json.loads((folder / "results.json").read_text())["models"]) == {
        f"encoders.{each}{place}" for each in ("image", "text") for place in ("", "[1]")
    }
    with pytest.raises(UserError, match=r"completion\.stand_ins cannot change"):
        SavedRun(folder, ["completion.stand_ins=false"])
    with pytest.raises(UserError, match="is not the model that the run"):
        _ = SavedRun(folder, [f"encoders.image=[{colour_clip}, {lab.tiny['vit']}]"]).inference
    assert StoredRun(folder).results["features"].keys() == {"image", "image[1]", "text", "text[1]"}


@pytest.mark.soak
def test_a_method_that_reads_one_model_takes_the_first_and_says_so(lab, colour_clip):
    one, listed = (
        lab.train(),
        lab.train(f"encoders.image=[{lab.tiny['vit']}, {colour_clip}]", output="listed"),
    )
    torch.testing.assert_close(listed.weights, one.weights, rtol=0, atol=0)
    assert "The method reads only the first model of encoders.image." in listed.results["data_notes"]


@pytest.mark.parametrize(
    ("given", "message"),
    [("[]", "list from 1 to 8"), ("[a, a]", "the same one twice"), ("[a, [b]]", "one name or a list")],
)
def test_a_bad_list_of_encoders_is_refused(lab, given, message):
    with pytest.raises(UserError, match=message):
        lab.config(f"encoders.image={given}")
    assert lab.config("encoders.image=[a]").encoders.image == "a"
