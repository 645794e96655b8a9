import json
import shutil
from dataclasses import replace

import pytest
import torch
from consortium import MARKER, METHODS, SITES, command, holds_marker
from wires import Wires

import fedmm
from fedmm.evaluation.statistics import Counts, Request, Statistics
from fedmm.federation.messages import Broadcast, Update, from_bytes, to_bytes
from fedmm.method import RoundContext
from fedmm.runs.folder import RunFolder
from fedmm.runtimes.network.envelopes import Envelope, Heading
from fedmm.sites import coordinator
from fedmm.testing.lab import Killed
from fedmm.utils import storage
from fedmm.utils.errors import UserError
from fedmm.version import build

pytestmark = pytest.mark.usefixtures("no_pages")


MORE = {
    name: {"method": name, "federation": {"rounds": 2, "participation": 0.67}}
    for name in ("fedprime", "pmcmfl")
} | {"local": {"method": "linear", "scenario": "personalised", "federation": {"rounds": 2}}}


@pytest.mark.parametrize("name", METHODS | MORE)
@pytest.mark.soak
def test_sites_give_the_simulations_weights_and_scores_and_keep_their_rows(lab, monkeypatch, name):
    wires = Wires(lab, monkeypatch, **(METHODS | MORE)[name])
    assert "Every site has the model" in wires.coordinate()
    wires.sites.assert_as_simulated()
    assert not any(MARKER.encode() in reply for *_, reply in wires.carried)
    assert not holds_marker(lab.folder / "coordinator")
    assert {path.name for site in SITES for path in holds_marker(lab.folder / site)} == {"examples.html"}
    sent = [json.loads(line)["bytes"] for line in (lab.folder / "Alta/sent.jsonl").read_text().splitlines()]
    assert sent == [
        len(reply)
        for site, asked, reply in wires.carried
        if not site and asked.heading.work in ("fit", "evaluate")
    ]
    assert fedmm.load(lab.folder / "Oslo").predict(lab.folder / "drawn/0.png").label
    if name == "fedotp":
        with pytest.raises(UserError, match="stayed at each site"):
            fedmm.load(lab.folder / "coordinator/run").predict(lab.folder / "drawn/0.png")


@pytest.mark.soak
def test_a_site_and_the_coordinator_resume_and_no_round_is_trained_twice(lab, monkeypatch):
    wires, save_round = Wires(lab, monkeypatch, **METHODS["fedotp"]), RunFolder.save_round

    def lost_in_a_kill(site, envelope, reply):
        if (site, envelope.broadcast.context.round, envelope.heading.work) == (1, 2, "fit"):
            raise Killed
        return reply

    def dies_at_the_last(folder, record, *rest):
        if record["round"] == 3:
            raise Killed
        save_round(folder, record, *rest)

    wires.tamper, plain = lost_in_a_kill, wires.tamper
    with pytest.raises(Killed):
        wires.coordinate()
    wires.join(*SITES)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(RunFolder, "save_round", dies_at_the_last)
        wires.tamper = plain
        wires.coordinate()
    command(*wires.sites.joining("Oslo", f"output={lab.folder / 'elsewhere'}"))
    shutil.rmtree(lab.folder / "coordinator/run/.replies/3-counts-details")
    assert "knows nothing of" in wires.coordinate(status=1)
    wires.join("Oslo")
    assert "Resuming after round 2" in wires.coordinate()
    wires.sites.assert_as_simulated()
    assert [own.state.updates for own in wires.members.values()] == [3, 3, 3]


def test_a_slow_site_times_out_and_gets_the_model_later(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, masks=False, method="linear")
    wires.connected = {0, 1}
    said = wires.coordinate("--timeout", "60")
    assert (
        said.count("No reply within 60 s from Oslo (not connected)") == 1 and "has not reached Oslo" in said
    )
    weights, results = wires.sites.outcome()
    torch.testing.assert_close(weights, wires.sites.simulated(sites=SITES[:2]).weights, rtol=1e-3, atol=1e-4)
    assert results["federation"]["absent"] == {"Oslo": 2}
    wires.connected = {2}
    assert "Every site has the model" in wires.coordinate()
    assert "its rows are not in the model" in str(wires.sites.outcome("Oslo")[1]["data_notes"])
    torch.testing.assert_close(wires.sites.outcome("Oslo")[0], weights)


def test_an_unsound_reply_is_left_out(lab, monkeypatch):
    def with_bias(value):
        return lambda update: replace(update, tensors=update.tensors | {"heads.image.bias": value})

    flaws = [
        (with_bias(torch.ones(4)), "name or shape"),
        (with_bias(torch.full((3,), torch.nan)), "not finite"),
        (with_bias(torch.ones(300_000)), "too large"),
        (lambda update: replace(update, sums={"more": torch.ones(1)}), "name or shape"),
        (lambda update: replace(update, rows=-5), "impossible number"),
        (lambda update: replace(update, client=1), "another client's"),
        (lambda update: replace(update, shares={"heads.image.bias": 9.0}), "share outside"),
        (lambda update: Statistics(), "is damaged"),
    ]
    wrong = [Counts({7: {0: 1}}, 1), Counts({0: {0: -1}}, 1), Counts({0: {0: 0}}, 1)]
    wires = Wires(
        lab, monkeypatch, masks=False, method="linear", calibrate=False, federation={"rounds": len(flaws)}
    )

    def tamper(site, envelope, reply):
        number, work = envelope.broadcast.context.round - 1, envelope.heading.work
        if site < 2 or work == "finish":
            return reply
        if work == "fit":
            return to_bytes(flaws[number][0](from_bytes(Update, reply)))
        return to_bytes(Statistics({"case": {"": wrong[number % 3]}}))

    wires.tamper = tamper
    lines = [line for line in wires.coordinate().splitlines() if "The reply from Oslo" in line]
    assert len(lines) == 2 * len(flaws) and all(
        flaw in line for (_, flaw), line in zip(flaws, lines[::2], strict=True)
    )
    simulated = wires.sites.simulated(sites=SITES[:2])
    torch.testing.assert_close(wires.sites.outcome()[0], simulated.weights, rtol=1e-3, atol=1e-4)
    assert wires.sites.outcome()[1]["metrics"]["rows"] == simulated.results["metrics"]["rows"]


def test_under_privacy_a_site_sends_only_noised_updates_and_keeps_to_its_budget(lab, monkeypatch):
    privacy = {"epsilon": 8, "unit": "client", "noise": "clients"}
    wires = Wires(
        lab, monkeypatch, method="linear", privacy=privacy, federation={"rounds": 4, "participation": 0.34}
    )
    wires.coordinate()
    assert {asked.heading.work for _, asked, _ in wires.carried} == {"fit", "finish"}
    assert all((each.rows, each.losses, each.shares) == (1, {}, {}) for each in wires.updates())
    results, own = wires.sites.outcome()[1], wires.sites.outcome("Alta")[1]
    assert results["metrics"]["accuracy"] is None is results["rows"]["train"] and own["metrics"]["rows"]
    assert own["privacy"] == results["privacy"] and results["privacy"]["releases"] < 4
    assert not (lab.folder / "coordinator/run/.noise-key").exists()

    shutil.rmtree(lab.folder / "Alta")
    assert "it was for another run" in command(*wires.sites.joining("Alta"), status=1)
    monkeypatch.setenv("FEDMM_HOME", str(lab.folder / "as if nothing had been sent"))
    wires.join("Alta")
    tensors = wires.carried[0][1].broadcast.tensors

    def ask(number, work="fit", run="one", tensors=tensors):
        return wires.members[0].answer(
            Envelope(
                Heading(build=build(), run=run, work=work),
                Broadcast(tensors, RoundContext(number, 4, 0.1, 0), Request()),
            )
        )

    last, releases = (
        [ask(n + 1) for n in range(results["privacy"]["releases"])][-1],
        results["privacy"]["releases"],
    )
    wires.join("Alta")
    assert ask(releases, tensors={name: value + 1 for name, value in tensors.items()}) == last
    for asked, objection in (
        ({"number": releases + 1}, "privacy budget"),
        ({"number": 1}, "round that is past"),
        ({"number": 5}, "does not have"),
        ({"number": 4, "work": "evaluate"}, "withholds"),
        ({"number": 4, "run": "two"}, "a new run"),
        ({"number": 4, "tensors": {}}, "other tensors"),
    ):
        with pytest.raises(UserError, match=objection):
            ask(**asked)


def test_no_exact_update_stays_beside_a_private_model(lab, monkeypatch):
    def killed(_):
        raise Killed

    wires = Wires(
        lab, monkeypatch, method="gaussian", privacy={"epsilon": 8, "noise": "server", "exact": True}
    )
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(coordinator.Network, "end_round", killed)
        wires.coordinate()
    assert (lab.folder / "coordinator/run/.replies").exists()
    wires.coordinate()
    assert [path.name for path in (lab.folder / "coordinator/run").glob(".*")] in ([], [".lock"])


def test_a_site_asks_first_and_takes_no_code_and_no_path_from_an_invitation(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, method="gaussian")
    sites, path = wires.sites, lab.folder / "keys/Alta.invitation"
    wires.members.clear()
    unasked = [word for word in sites.joining("Alta") if word != "--yes"]
    said = command(*unasked, input="n\n", status=1)
    assert "What leaves this site" in said and "nothing was sent" in said and not wires.members
    assert "the plan's to set" in command(*sites.joining("Alta", "method=linear"), status=1)
    assert path.stat().st_mode & 0o077 == 0

    sound, trap = storage.read_json(path), lab.folder / "trap"
    (lab.folder / "rogue.py").write_text(f"open({str(trap)!r}, 'w')")
    monkeypatch.chdir(lab.folder)
    plan = sound["plan"]
    for change, message in (
        ({"method": {"name": "rogue:Method"}}, "no plug-in"),
        ({"completion": plan["completion"] | {"text": "rogue:Generator"}}, "no plug-in"),
        ({"optim": plan["optim"] | {"schedule": {"name": "rogue:Schedule"}}}, "no plug-in"),
        ({"completion": plan["completion"] | {"agreement": {"model": "tables"}}}, "reads none on its word"),
        ({"encoders": plan["encoders"] | {"image": lab.tiny["clip"]}}, "not the coordinator's model"),
    ):
        storage.write_json(path, sound | {"plan": plan | change})
        assert message in command(*sites.joining("Alta"), status=1)
    elsewhere = {"output": str(trap), "cache_dir": str(trap), "data": plan["data"] | {"root": str(trap)}}
    storage.write_json(path, sound | {"plan": plan | elsewhere})
    command("join", path, sites.table("Alta"), "--yes", "cache_dir=own")
    assert not trap.exists() and wires.members[0].folder.path == lab.folder / "runs/Alta-joined"

    assert "another plan: method.priors" in wires.coordinate("method.priors=equal", status=1)
    for words, message in (
        (["a", "A", "--address", "localhost:1"], "same name"),
        (["../a", "--address", "localhost:1"], "cannot name a site"),
        (["a", "--address", "localhost"], "HOST:PORT"),
    ):
        assert message in command("invite", sites.plan, *words, "--out", "other", status=1)
    command("invite", sites.plan, "दिल्ली", "Tromsø", "--address", "localhost:1", "--out", "in two scripts")
    assert "lock their federation out" in command(
        "invite", sites.plan, "a", "--address", "localhost:1", "--out", "keys", status=1
    )


def test_a_site_answers_only_the_same_build(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, method="gaussian")
    monkeypatch.setattr("fedmm.runtimes.network.runtime.build", lambda: f"{fedmm.__version__}+another")
    assert "+another, and this is" in wires.coordinate(status=1) and not wires.carried


def test_a_simulation_a_coordinator_a_site_and_combine_write_the_same_results(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, method={"name": "gaussian", "calibration": "own_rows"})
    sites, files = wires.sites, [lab.folder / f"{site}.fedmm" for site in SITES]
    wires.coordinate()
    for site, file in zip(SITES, files, strict=True):
        command("contribute", sites.plan, sites.table(site), "--out", file)
    command("combine", sites.plan, *files, "--out", lab.folder / "combined")
    simulated = sites.simulated()
    for party in ("coordinator/run", "Alta", "combined"):
        weights, results = sites.outcome(party)
        assert list(results) == list(simulated.results)
        torch.testing.assert_close(weights, simulated.weights, rtol=2e-3, atol=2e-4)
        for key in (
            "method",
            "classes",
            "objective",
            "modalities",
            "headline",
            "sites",
            "trained_values",
            "models",
        ):
            assert results[key] == simulated.results[key], key
        assert party == "Alta" or results["rows"]["train"] == simulated.results["rows"]["train"]
