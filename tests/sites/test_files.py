import json
import re
import shutil

import pytest
import torch
from consortium import MARKER, SITES, Consortium, combine, command, contributed
from surveys import reopen, save

import fedmm
from fedmm.data.federated import FederatedData
from fedmm.data.rows import Row
from fedmm.federation.privacy.noise import Noise
from fedmm.sites.contributions import Contribution
from fedmm.sites.plan import Plan
from fedmm.sites.site import guard_small_classes
from fedmm.utils.errors import UserError
from fedmm.utils.storage import read_tensors

pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.mark.parametrize("separator", [None, "|"])
def test_files_give_the_simulations_model_and_each_site_its_scores(lab, separator):
    data = {"name": "table", "class_names": ["blue", "green", "red"], "label_separator": separator}
    sites = Consortium(lab, method="gaussian", data=data)
    files = contributed(sites)
    assert not any(MARKER.encode() in file.read_bytes() for file in files)
    assert "No rows were scored here" in combine(sites, *files)
    simulated = sites.simulated("method.calibration=own_rows", "calibrate=false")
    torch.testing.assert_close(sites.outcome("combined")[0], simulated.weights, rtol=1e-3, atol=1e-4)
    for site in SITES:
        command("evaluate", lab.folder / "combined", sites.table(site), "--out", lab.folder / "scores")
        found = fedmm.utils.storage.read_json(lab.folder / "scores/results.json")["metrics"]
        assert found["macro_f1"] == pytest.approx(simulated.results["by_site"][site]["macro_f1"])
    assert fedmm.load(lab.folder / "combined").predict(lab.folder / "drawn/0.png").label == "red"

    combine(sites, *files[1:])  # Alta withdraws
    shutil.rmtree(simulated.folder)
    without = sites.simulated("method.calibration=own_rows", sites=SITES[1:])
    weights, results = sites.outcome("combined")
    torch.testing.assert_close(weights, without.weights, rtol=1e-3, atol=1e-4)
    assert (results["sites"], results["rows"]["train"]) == (
        ["Bergen", "Oslo"],
        without.results["rows"]["train"],
    )


def test_what_cannot_be_combined_is_refused(lab, monkeypatch):
    sites = Consortium(lab, method="gaussian")
    (first,), other = contributed(sites, names=["Alta"]), lab.folder / "Bergen.fedmm"
    content = contributed(sites, names=["Bergen"])[0].read_bytes()

    def refusal(*words):
        return combine(sites, first, other, *words, status=1)

    for damaged in (
        content[:-9],
        content[:-1] + bytes([content[-1] ^ 1]),
        content + bytes(8),
        b"",
        content.replace(b"format", b"formaT"),
    ):
        other.write_bytes(damaged)
        assert "is damaged" in refusal()
    assert "is no contribution" in command(
        "contribute", sites.plan, sites.table("Alta"), "--out", other, status=1
    )
    other.write_bytes(first.read_bytes())
    assert "from the same site" in refusal()
    contributed(sites, "data.class_names=[red,green,blue,pink]", names=["Bergen"])
    assert "another plan or encoder: its classes are" in refusal()
    contributed(sites, "data.columns.group=label", names=["Bergen"])
    assert "grouping rows (data.columns.group) is True there" in refusal()
    changed = shutil.copytree(lab.tiny["vit"], lab.folder / "vit")
    contributed(sites, f"encoders.image={changed}", names=["Bergen"])
    combine(sites, first, other)  # the same model, in another place
    (changed / "notes.txt").write_text("retrained")
    contributed(sites, f"encoders.image={changed}", names=["Bergen"])
    assert "the revision of encoders.image" in refusal()

    sound = Contribution.read(contributed(sites, "seed=0", names=["Bergen"])[0])
    for value, flaw in (
        (torch.ones(9), "name or shape"),
        (sound.sums["rows"] / 0, "not finite"),
        (torch.ones(300_000), "too large"),
    ):
        Contribution(sound.about, sound.sums | {"rows": value}).write(other, 0o600)
        assert flaw in refusal()
    assert "between 2 and 50,000" in refusal("data.class_names=[red]")
    with monkeypatch.context() as patch:
        patch.setattr("fedmm.utils.limits.CLASSES", 2)
        assert "has 3 class(es)" in refusal()
    assert "one file a site" in refusal("method=linear")
    assert "for a simulation" in refusal("missing.ratio=0.5")
    assert "declares its classes" in refusal("data.class_names=null")
    assert "did not make" in command(
        "combine", sites.plan, first, "--out", sites.simulated().folder, status=1
    )


def test_a_site_is_warned_of_a_small_class_or_stopped(lab):
    sites, out = Consortium(lab, method="gaussian"), lab.folder / "out.fedmm"
    table = save(
        lab.folder / "few.csv", [{"text": f"a {n}", "label": "red" if n else "Blue"} for n in range(9)]
    )
    words = ["contribute", sites.plan, table, "--out", out]
    assert "Nothing was sent" in command(*words, "privacy.min_rows=2", status=1) and not out.exists()
    said = command(*words)
    assert "may give one away: blue (1 text(s))." in said and "NO noise" in said and "read its label" in said
    out.unlink()
    assert "may give" not in command(*words, "privacy.exact=false")


def test_linears_one_sum_of_all_rows_is_guarded_too(lab):
    plan = Plan.read(
        str(Consortium(lab, method="linear").plan), ["privacy.min_rows=2", "completion.stand_ins=false"]
    )
    task, row = plan.task(lab.encoders()), Row.of("only", None, ["red"], label=0)
    with pytest.raises(UserError, match=r"all classes together \(1 text"):
        guard_small_classes(plan, task, FederatedData(list(plan.class_names), [[row]], [], []))


def test_a_plan_that_says_nothing_of_privacy_has_noise_and_nothing_else_leaves_without_exact(lab):
    sites = Consortium(lab, method="gaussian", privacy={})
    words = ["contribute", sites.plan, sites.table("Alta"), "--out", lab.folder / "Alta.fedmm"]
    for more in (["privacy={epsilon: 8, noise: server}"], ["method=linear"], ["method=toys:NearestMean"]):
        assert "privacy.exact=true" in command(*words, *more, "--trust-code", status=1)
    said = command(*words)
    assert (
        "(8, 1e-05)-differential privacy" in said
        and len(said[said.index("is the file to send") :].splitlines()) < 8
    )
    combine(sites, *contributed(sites))
    results = sites.outcome("combined")[1]
    assert (results["privacy"]["noise"], results["privacy"]["unit"]) == ("clients", "row")
    assert results["privacy"]["epsilon"] == pytest.approx(8, abs=0.01) and results["rows"]["train"] is None
    assert sites.simulated().results["privacy"] is None


def test_the_server_does_not_spend_twice(lab):
    sites = Consortium(lab, method="gaussian", privacy={"epsilon": 8, "noise": "server", "exact": True})
    files = contributed(sites)
    combine(sites, *files)
    assert "spend epsilon again" in combine(sites, *files[1:], status=1)


def test_without_the_ledger_no_row_that_is_marked_for_training_is_scored(lab, monkeypatch):
    sites = Consortium(lab, method="gaussian")
    rows = [row for row in reopen(sites.table("Bergen")) if row["split"] != "test"]
    save(sites.table("Bergen"), rows)
    combine(sites, *contributed(sites, names=["Bergen"]))
    monkeypatch.setenv("FEDMM_HOME", str(lab.folder / "another machine"))
    command("evaluate", lab.folder / "combined", sites.table("Bergen"), "--out", lab.folder / "scores")
    scored = fedmm.utils.storage.read_json(lab.folder / "scores/results.json")["metrics"]["rows"]
    assert scored == sum(row["split"] == "validation" for row in rows)


@pytest.mark.parametrize("group", [None, "patient"])
def test_the_rows_of_one_picture_or_patient_together_move_a_file_by_at_most_one(lab, monkeypatch, group):
    monkeypatch.setattr(Noise, "added_to", lambda _, value, *rest: value)
    data = {"name": "table", "class_names": ["blue", "green", "red"], "columns": {"group": group}}
    data["columns"]["ignore"] = [] if group else ["patient"]
    sites, sums = Consortium(lab, method="gaussian", privacy={}, data=data), []
    rows = [
        {
            "image": f"drawn/{n * bool(group)}.png",
            "text": ["red " * n, "blue is"],
            "label": "red",
            "patient": "a",
        }
        for n in range(3, 30, 3)
    ]
    other = {"image": "drawn/1.png", "text": ["green"], "label": "green", "patient": "b"}
    for number, own in enumerate(([other, *rows], [other])):
        monkeypatch.setenv("FEDMM_HOME", str(lab.folder / f"home {number}"))
        table = save(lab.folder / "rows.jsonl", [each | {"split": "train"} for each in own])
        said = command("contribute", sites.plan, table, "--out", lab.folder / "out")
        sent = read_tensors(lab.folder / "out")[0]
        names = [name for name in sent if re.fullmatch(r"preview/\w+/(size|total|counts)", name)]
        sums.append(torch.cat([sent[name].flatten() for name in names]))
    assert 0.8 < (sums[0] - sums[1]).norm() < 1 + 1e-6 and ("one group of rows" in said) == bool(group)


def test_a_fifth_is_held_out_and_no_contributed_row_is_scored(lab):
    sites, out = Consortium(lab, method="gaussian"), lab.folder / "scores"
    rows = [{key: row[key] for key in ("image", "text", "label")} for row in sites.records if row["image"]]
    save(sites.table("Alta"), rows)
    combine(sites, *contributed(sites, names=["Alta"]))
    held_out = len(rows) - sites.outcome("combined")[1]["rows"]["train"]
    assert 0.1 < held_out / len(rows) < 0.3
    for own in (rows, [row | {"split": "test"} for row in rows[::-1]]):
        command("evaluate", lab.folder / "combined", save(sites.table("Alta"), own), "--out", out)
        assert fedmm.utils.storage.read_json(out / "results.json")["metrics"]["rows"] == held_out


def test_rows_that_the_plan_holds_out_are_those_that_are_scored(lab):
    data = {
        "name": "table",
        "class_names": ["blue", "green", "red"],
        "test_fraction": 0.3,
        "columns": {"split": None},
    }
    sites = Consortium(lab, method="gaussian", data=data)
    combine(sites, *contributed(sites, names=["Bergen"]))
    command("evaluate", lab.folder / "combined", sites.table("Bergen"), "--out", lab.folder / "scores")
    scored = fedmm.utils.storage.read_json(lab.folder / "scores/results.json")["metrics"]["rows"]
    assert 0 < scored == 36 - sites.outcome("combined")[1]["rows"]["train"]


def test_label_cells_that_are_lists_need_no_separator_as_in_a_simulation(lab, no_pages):
    sites = Consortium(lab, method="gaussian")
    rows = [
        row | {"label": sorted({row["label"], "red"})} for row in sites.records if row["client"] == "Bergen"
    ]
    table, file = lab.folder / "tables/lists.jsonl", lab.folder / "lists.fedmm"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    command("contribute", sites.plan, table, "--out", file)
    command("combine", sites.plan, file, "--out", lab.folder / "combined")
    command("train", sites.plan, f"data.root={table}", f"output={lab.folder / 'simulated'}")
    (ours, results), (simulated, _) = sites.outcome("combined"), sites.outcome("simulated")
    assert results["objective"] == "multi_label"
    torch.testing.assert_close(ours, simulated, rtol=2e-3, atol=2e-4)

    command("contribute", sites.plan, sites.table("Alta"), "--out", lab.folder / "single.fedmm")
    mixed = command(
        "combine", sites.plan, file, lab.folder / "single.fedmm", "--out", lab.folder / "no", status=1
    )
    assert "several labels a row" in mixed


def test_a_plug_in_that_sends_sums_is_combined_as_it_is_simulated(lab, no_pages):
    sites = Consortium(lab, method="toys:NearestMean")
    said = combine(sites, *contributed(sites, "--trust-code"), "--trust-code")
    assert "no site has" not in said
    torch.testing.assert_close(sites.outcome("combined")[0], sites.simulated().weights, rtol=1e-3, atol=1e-4)
