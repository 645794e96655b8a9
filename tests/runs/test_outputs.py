"""A command replaces only its own earlier output of the same job, and never beside another command."""

import datasets
import pytest
from consortium import Consortium, command
from filelock import FileLock

from fedmm.runs.outputs import Output
from fedmm.sites import contribute, invitations
from fedmm.sites.account import Account
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.fixture
def sites(lab):
    return Consortium(lab, method="gaussian")


def contributed(sites, site, *words, out=None, status=0):
    out = out or sites.folder / f"{site}.fedmm"
    said = command("contribute", sites.plan, sites.table(site), *words, "--out", out, status=status)
    return said if status else out


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_contribution_is_replaced_only_under_its_own_plan(sites):
    file = contributed(sites, "Alta")
    sent = file.read_bytes()
    assert "another plan" in contributed(sites, "Alta", "method.shrinkage=0.5", status=1)
    assert file.read_bytes() == sent
    assert contributed(sites, "Bergen", out=file).read_bytes() != sent


@pytest.mark.parametrize("change", ["method.shrinkage=0.5", "privacy.epsilon=8"])
def test_a_combined_model_is_replaced_only_under_its_own_plan(sites, change):
    run, files = sites.folder / "run", [contributed(sites, site) for site in ("Alta", "Bergen")]
    command("combine", sites.plan, files[0], "--out", run)
    before, other = contents(run), contributed(sites, "Oslo", change)
    assert "another plan" in command("combine", sites.plan, other, change, "--out", run, status=1)
    assert contents(run) == before
    assert "Alta, Bergen" in command("combine", sites.plan, *files, "--out", run)


def test_scores_are_replaced_only_by_the_same_runs(lab):
    first, second = (
        lab.train("method=gaussian", f"seed={seed}", output=f"run{seed}").folder for seed in (0, 1)
    )
    out = lab.folder / "scores"
    command("evaluate", first, "--out", out)
    before = contents(out)
    assert f"holds the scores of {first}" in command("evaluate", second, "--out", out, status=1)
    assert contents(out) == before
    command("evaluate", first, "missing.test_ratio=0.5", "--out", out)
    assert contents(out) != before


def test_an_export_keeps_the_users_files_and_another_datasets_export(lab):
    out = lab.folder / "export"
    command("complete", *lab.words("data.val_fraction=0.2"), "--export", out)
    mine = [out / "validation/mine.csv", out / "train/notes.txt", out / "README"]
    for file in mine:
        file.write_text("mine")
    command("complete", *lab.words(), "--export", out)
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert {name: len(rows) for name, rows in datasets.load_from_disk(out).items()} == {
        "train": 24,
        "test": 6,
    }
    assert not list((out / "validation").glob("*.arrow"))
    assert "another dataset" in command(
        "complete", *lab.words("data=toys:Colours"), "--export", out, status=1
    )


def test_every_command_stops_at_another_ones_lock(sites, lab):
    file, out = contributed(sites, "Alta"), lab.folder / "out"
    command("combine", sites.plan, file, "--out", lab.folder / "run")
    into_folder = [
        ["train", *lab.words("method=gaussian", output="out")],
        ["combine", sites.plan, file, "--out", out],
        ["evaluate", lab.folder / "run", sites.table("Alta"), "--out", out],
        ["invite", sites.plan, "A", "--address", "127.0.0.1:18002", "--out", out],
        ["complete", *lab.words(output="fills"), "--export", out],
    ]
    into_file = [
        ["contribute", sites.plan, sites.table("Alta")],
        ["predict", lab.folder / "run", sites.table("Alta")],
    ]
    with FileLock(out / ".lock"), FileLock(lab.folder / ".out.csv.lock"):
        for words in [*into_folder, *([*each, "--out", lab.folder / "out.csv"] for each in into_file)]:
            assert "Another command is writing" in command(*words, status=1), words[0]
    assert [path.name for path in out.iterdir()] == [".lock"] and not (lab.folder / "out.csv").exists()


def test_of_two_invitations_at_once_the_later_is_refused(sites, monkeypatch):
    out, provision = sites.folder / "keys", invitations.provision

    def overtaken(*arguments):
        monkeypatch.setattr(invitations, "provision", provision)
        invitations.invite(str(sites.plan), ["A", "C"], "127.0.0.1:18002", out)
        return provision(*arguments)

    monkeypatch.setattr(invitations, "provision", overtaken)
    with pytest.raises(UserError, match="already has keys"):
        invitations.invite(str(sites.plan), ["A", "B"], "127.0.0.1:18002", out)
    assert sorted(path.name for path in out.iterdir()) == ["A.invitation", "C.invitation", "coordinator.keys"]


def test_of_two_private_contributions_at_once_only_one_draws_noise(sites, monkeypatch, own_ledger):
    files, record = [sites.folder / f"{n}.fedmm" for n in (1, 2)], Account.record

    def send(file):
        contribute.contribute(str(sites.plan), sites.table("Alta"), file, ["privacy.epsilon=8"])

    def overtaken(account, sums):
        monkeypatch.setattr(Account, "record", record)
        send(files[0])
        return record(account, sums)

    monkeypatch.setattr(Account, "record", overtaken)
    with pytest.raises(UserError, match="released these rows meanwhile"):
        send(files[1])
    assert not files[1].exists() and len([*own_ledger.glob("*.safetensors")]) == 1
    send(files[1])
    assert files[0].read_bytes() == files[1].read_bytes()


def test_a_claim_leaves_no_lock_behind(tmp_path):
    for output in (Output(tmp_path / "file", "--out", str), Output(tmp_path, "--out", str, ["file"])):
        with output.claimed():
            assert len(list(tmp_path.iterdir())) == 1
        assert not list(tmp_path.iterdir())
