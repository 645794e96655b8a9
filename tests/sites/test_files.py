import json
import shutil

import pytest
import torch
from consortium import MARKER, SITES, Consortium, command
from surveys import reopen, save

import fedmm
from fedmm.federation.messages import Update
from fedmm.sites.contributions import Contribution
from fedmm.utils.storage import read_tensors

pytestmark = pytest.mark.usefixtures("no_pages")


def contributed(sites, *words, names=SITES):
    for site in names:
        if words:  # another plan's file is never replaced
            (sites.folder / f"{site}.fedmm").unlink(missing_ok=True)
        command("contribute", sites.plan, sites.table(site), "--out", sites.folder / f"{site}.fedmm", *words)
    return [sites.folder / f"{site}.fedmm" for site in names]


def combine(sites, *words, status=0):
    return command("combine", sites.plan, *words, "--out", sites.folder / "combined", status=status)


@pytest.mark.parametrize("separator", [None, "|"])
def test_files_give_the_simulations_model_and_each_site_its_scores(lab, separator):
    data = {"name": "table", "class_names": ["blue", "green", "red"], "label_separator": separator}
    sites = Consortium(lab, method="gaussian", data=data)
    files = contributed(sites)
    assert not any(MARKER.encode() in file.read_bytes() for file in files)
    assert "No rows were scored here" in combine(sites, *files)
    simulated = sites.simulated("method.calibration=sums", "calibrate=false")
    torch.testing.assert_close(sites.outcome("combined")[0], simulated.weights, rtol=1e-3, atol=1e-4)
    for site in SITES:
        command("evaluate", lab.folder / "combined", sites.table(site), "--out", lab.folder / "scores")
        found = fedmm.utils.storage.read_json(lab.folder / "scores/results.json")["metrics"]
        assert found["macro_f1"] == pytest.approx(simulated.results["by_site"][site]["macro_f1"])
    assert fedmm.load(lab.folder / "combined").predict(lab.folder / "drawn/0.png").label == "red"

    combine(sites, *files[1:])  # Alta withdraws
    shutil.rmtree(simulated.folder)
    without = sites.simulated("method.calibration=sums", sites=SITES[1:])
    weights, results = sites.outcome("combined")
    torch.testing.assert_close(weights, without.weights, rtol=1e-3, atol=1e-4)
    assert (results["sites"], results["rows"]["train"]) == (
        ["Bergen", "Oslo"],
        without.results["rows"]["train"],
    )


def test_what_cannot_be_combined_is_refused(lab):
    sites = Consortium(lab, method="gaussian")
    (first,), other = contributed(sites, names=["Alta"]), lab.folder / "Bergen.fedmm"
    content = first.read_bytes()

    def refusal(*words):
        return combine(sites, first, other, *words, status=1)

    for damaged in (
        content[:-9],
        content[:-1] + bytes([content[-1] ^ 1]),
        b"",
        content.replace(b"gaussian", b"gaussiaN"),
    ):
        other.write_bytes(damaged)
        assert "is damaged" in refusal()
    assert "is no contribution" in command(
        "contribute", sites.plan, sites.table("Alta"), "--out", other, status=1
    )
    other.write_bytes(content)
    assert "repeats" in refusal()
    contributed(sites, "data.class_names=[red,green,blue]", names=["Bergen"])
    assert "another plan or encoder: data.class_names" in refusal()
    contributed(sites, "data.columns.group=label", names=["Bergen"])
    assert "grouping rows (data.columns.group) is True there" in refusal()
    changed = shutil.copytree(lab.tiny["vit"], lab.folder / "vit")
    contributed(sites, f"encoders.image={changed}", names=["Bergen"])
    combine(sites, first, other)  # the same model, in another place
    (changed / "notes.txt").write_text("retrained")
    contributed(sites, f"encoders.image={changed}", names=["Bergen"])
    assert "the revision of encoders.image" in refusal()

    sums, about = read_tensors(first)
    for name, value, flaw in (
        ("rows", torch.ones(9), "name or shape"),
        ("rows", sums["rows"] / 0, "not finite"),
    ):
        Contribution(about["terms"], Update(0, about["rows"], {}, sums=sums | {name: value})).write(
            other, 0o600
        )
        assert flaw in refusal()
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
    assert (
        "may give one away: blue (1 text(s))." in said
        and "text/products" in said
        and "All rows were used" in said
    )
    out.unlink()
    assert "may give" not in command(*words, "privacy.epsilon=3")


def test_with_noise_a_site_spends_once_and_the_server_does_not_spend_twice(lab):
    sites = Consortium(lab, method="gaussian", privacy={"epsilon": 8})
    first = [file.read_bytes() for file in contributed(sites)]
    assert [file.read_bytes() for file in contributed(sites)] == first
    save(sites.table("Alta"), reopen(sites.table("Alta"))[::-1])
    assert contributed(sites, names=["Alta"])[0].read_bytes() == first[0]
    assert "epsilon twice" in command(
        "contribute", sites.plan, sites.table("Alta"), "seed=1", "--out", lab.folder / "other"
    )
    combine(sites, *contributed(sites))
    results = sites.outcome("combined")[1]
    assert (results["privacy"]["noise"], results["rows"]["train"]) == ("clients", None)

    shutil.rmtree(lab.folder / "combined")
    files = contributed(sites, "privacy.noise=server")
    combine(sites, *files, "privacy.noise=server")
    assert "spend epsilon again" in combine(sites, *files[1:], "privacy.noise=server", status=1)


def test_a_row_that_shares_its_picture_moves_a_file_by_at_most_one(lab):
    """A row's name counts those before it with that picture, and names pick captions."""
    sites, sums = Consortium(lab, method="gaussian", privacy={"epsilon": 8, "noise": "server"}), []
    rows = [
        {"image": "drawn/0.png", "text": ["red " * n, "blue is"], "label": ("red", "blue")[n % 2]}
        for n in range(1, 60)
    ]
    for own in (rows, rows[1:]):
        command("contribute", sites.plan, save(lab.folder / "rows.jsonl", own), "--out", lab.folder / "out")
        sums.append(torch.cat([value.flatten() for value in read_tensors(lab.folder / "out")[0].values()]))
    assert (sums[0] - sums[1]).norm().item() == pytest.approx(1, abs=1e-4)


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
