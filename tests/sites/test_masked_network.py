import re
from dataclasses import replace

import pytest
import torch
from consortium import SITES, command, totals_seen
from lab import Lab
from surveys import reopen, save
from wires import Wires

from fedmm.federation.messages import Update, from_bytes, to_bytes
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.settings import Privacy
from fedmm.testing.lab import Killed
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
FEDMVP = {"missing": {"dropout": 0.5}, "federation": {"rounds": 1}}


@pytest.mark.parametrize("settings", [{"method": "gaussian"}, FEDMVP], ids=["gaussian", "fedmvp"])
def test_masked_totals_are_the_unmasked_ones_and_no_reply_is_readable(tiny, tmp_path, monkeypatch, settings):
    seen, outcomes = totals_seen(monkeypatch), []
    for masks in (False, True):
        with monkeypatch.context() as patch:
            (folder := tmp_path / str(masks)).mkdir()
            wires = Wires(Lab(tiny, folder), patch, masks, **settings)
            wires.coordinate()
            outcomes.append(wires.sites.outcome())
    (plain_weights, plain), (weights, results) = outcomes
    if seen:
        torch.testing.assert_close(seen[2], seen[0], rtol=0, atol=1e-6, check_dtype=False)
        torch.testing.assert_close(seen[3], seen[1], rtol=1e-5, atol=1e-6)  # losses of a model in float32
    else:
        torch.testing.assert_close(weights, plain_weights, rtol=0, atol=1e-6)
    assert results["federation"]["is_masked"] and not plain["federation"]["is_masked"]
    assert results["rows"] == plain["rows"] and results["metrics"] == pytest.approx(
        plain["metrics"], abs=1e-5
    )
    replies = [reply for _, asked, reply in wires.carried if asked.heading.work in ("fit", "evaluate")]
    for update in (from_bytes(Update, reply) for reply in replies):
        assert (update.rows, update.tensors, update.losses, list(update.sums)) == (1, {}, {}, ["masked"])
        assert update.sums["masked"].abs().min() > 2**36
    assert len(replies) > 6


def test_by_default_sites_share_the_noise_and_send_nothing_else(lab, monkeypatch):
    wires, seen = Wires(lab, monkeypatch, method="gaussian", privacy={}), totals_seen(monkeypatch)
    fingerprints = re.findall("fingerprint of the sites' keys is ([^.]*)", wires.coordinate())
    assert len(fingerprints) == 4 and len(set(fingerprints)) == 1
    assert [asked.heading.work for site, asked, _ in wires.carried if not site] == ["keys", "fit", "finish"]
    whole = Guarantee(Privacy(epsilon=8), 1).multiplier ** 2 / 0.8
    assert seen[0]["noise_variance"].item() == pytest.approx(1.5 * whole)
    assert (
        wires.sites.outcome("Alta")[1]["metrics"]["rows"] and not wires.sites.outcome()[1]["metrics"]["rows"]
    )


def test_a_method_without_a_guarantee_is_not_invited_unless_the_plan_is_exact(lab, monkeypatch):
    plan = Wires(lab, monkeypatch, method="linear").sites.plan
    words = ["invite", plan, *SITES, "--address", "localhost:1", "--out", lab.folder / "other"]
    plan.write_text(plan.read_text().replace("exact: true", "exact: false"))
    assert "set privacy.exact=true" in command(*words, status=1)


def test_a_round_waits_for_every_site_then_stops_and_goes_on_later(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, method="linear")
    wires.tamper, plain = (
        lambda site, asked, reply: None if (site, asked.heading.work) == (2, "fit") else reply,
        wires.tamper,
    )
    said = wires.coordinate("--timeout", "60", status=1)
    assert "No sound reply came from Oslo, and a masked round needs every site" in said
    wires.tamper, sent = plain, wires.members[2].state.update
    wires.join(*SITES)
    wires.coordinate()
    assert [site for site, _, reply in wires.carried if reply == sent] == [2]
    assert [own.state.updates for own in wires.members.values()] == [2, 2, 2]
    torch.testing.assert_close(
        wires.sites.outcome()[0], wires.sites.simulated().weights, rtol=2e-3, atol=2e-4
    )


def test_a_changed_message_is_noticed_and_the_round_can_be_done_again(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, method="linear")

    def changed(site, asked, reply):
        if (site, asked.heading.work) != (2, work):
            return reply
        update = from_bytes(Update, reply)
        return to_bytes(replace(update, sums={"masked": update.sums["masked"].flip(0)}))

    wires.tamper = changed
    for work in ("fit", "evaluate"):  # noqa: B007
        assert "do not cancel" in wires.coordinate(status=1)
    work = None
    wires.coordinate()
    torch.testing.assert_close(
        wires.sites.outcome()[0], wires.sites.simulated().weights, rtol=2e-3, atol=2e-4
    )


def test_a_site_keeps_to_the_keys_and_to_what_it_has_masked(lab, monkeypatch):
    def killed(*_):
        raise Killed

    wires = Wires(lab, monkeypatch, method="linear")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("fedmm.runs.folder.RunFolder.save_round", killed)
        wires.coordinate()
    wires.join("Alta")
    for _, asked, reply in [each for each in wires.carried if not each[0]][1:]:
        other = {name: value + 1 for name, value in asked.broadcast.tensors.items()}
        assert (
            wires.members[0].answer(replace(asked, broadcast=replace(asked.broadcast, tensors=other)))
            == reply
        )
    own, second, third = asked.heading.public_keys
    for keys, objection in (
        ([own, second, "ab" * 32], "swapped the key of Oslo"),
        ([second, own, third], "another key for you"),
        ([], "one key for each site"),
        ([own, second, second], "one key for each site"),
    ):
        with pytest.raises(UserError, match=objection):
            wires.members[0].answer(
                replace(asked, heading=asked.heading.model_copy(update={"public_keys": keys}))
            )

    save(wires.sites.table("Alta"), reopen(wires.sites.table("Alta"))[1:])
    assert "restore the table" in command(*wires.sites.joining("Alta"), status=1)


def test_a_site_that_doubts_the_fingerprint_sends_nothing(lab, monkeypatch):
    wires = Wires(lab, monkeypatch, method="gaussian")
    wires.members[0].agrees = lambda _: False
    assert "did not accept the keys" in wires.coordinate(status=1)
    assert not (lab.folder / "Alta/sent.jsonl").exists()
