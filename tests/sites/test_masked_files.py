import json
import re

import pytest
import torch
from consortium import SITES, Consortium, combine, command, contributed, totals_seen
from surveys import reopen, save

from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.settings import Privacy
from fedmm.sites import contributions
from fedmm.sites.contributions import Contribution
from fedmm.testing.lab import Killed

pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.fixture
def masked(lab):
    sites = Consortium(lab, method="gaussian", privacy={})
    sites.list_keys()
    return sites


def contributing(sites, site, *words, key=None):
    file, key = sites.folder / f"{site}.fedmm", sites.folder / f"{key or site}.key"
    return ["contribute", sites.plan, sites.table(site), "--out", file, "--key", key, *words]


def test_a_key_is_its_owners_alone_and_is_never_replaced(tmp_path):
    said = command("keygen", "--out", key := tmp_path / "own.key")
    assert re.fullmatch("[0-9a-f]{64}", said.splitlines()[-1]) and key.stat().st_mode & 0o077 == 0
    assert json.loads(before := key.read_text())["private_key"] not in said
    assert "exists" in command("keygen", "--out", key, status=1) and key.read_text() == before


def test_masked_files_add_up_to_the_unmasked_total_and_tell_no_count(lab, monkeypatch):
    sites, seen = Consortium(lab, method="gaussian"), totals_seen(monkeypatch)
    combine(sites, *contributed(sites))
    rows = sites.outcome("combined")[1]["rows"]["train"]
    sites.list_keys()
    said = [command(*contributing(sites, site)) for site in SITES]
    assert len({re.search("fingerprint (.*)", each)[1] for each in said}) == 1
    files = [Contribution.read(lab.folder / f"{site}.fedmm") for site in SITES]
    assert all((list(each.sums), each.about.rows) == (["masked"], 1) for each in files)
    combine(sites, *(lab.folder / f"{site}.fedmm" for site in SITES))
    torch.testing.assert_close(seen[-1], seen[0], rtol=0, atol=1e-6, check_dtype=False)
    results = sites.outcome("combined")[1]
    assert results["federation"]["is_masked"] and results["rows"]["train"] == rows


def test_three_sites_share_the_noise_and_two_do_not(masked, monkeypatch):
    seen, whole = totals_seen(monkeypatch), Guarantee(Privacy(epsilon=8), 1).multiplier ** 2 / 0.8
    assert "share the noise" in combine(masked, *contributed(masked))
    assert seen[0]["noise_variance"].item() == pytest.approx(1.5 * whole)
    masked.list_keys(SITES[:2])
    assert "past epsilon 8" in command(*contributing(masked, "Alta"), status=1)
    monkeypatch.setenv("FEDMM_HOME", str(masked.folder / "as if nothing had been sent"))
    combine(masked, *contributed(masked, names=SITES[:2]))
    assert seen[1]["noise_variance"].item() == pytest.approx(2 * whole)


def test_a_missing_changed_repeated_or_foreign_file_is_refused(masked, monkeypatch):
    *others, last = files = contributed(masked)
    sound = Contribution.read(last)
    assert "The masked file of Oslo is missing" in combine(masked, *others, status=1)
    assert "from the same site" in combine(masked, *files, last, status=1)
    Contribution(sound.about, {"masked": sound.sums["masked"] + 1}).write(last, 0o600)
    assert "do not cancel" in combine(masked, *files, status=1)
    Contribution(sound.about, {"masked": sound.sums["masked"][1:]}).write(last, 0o600)
    assert "Oslo.fedmm" in combine(masked, *files, status=1)

    monkeypatch.setenv("FEDMM_HOME", str(masked.folder / "another machine"))
    command(*contributing(masked, "Oslo", f"sites.Alta={masked.key_of('a swapped one')}"))
    assert "lists other keys" in combine(masked, *files, status=1)
    assert not (masked.folder / "combined/results.json").exists()


def test_a_site_needs_its_own_key(masked):
    masked.key_of("stranger")
    assert "not the key of any site" in command(*contributing(masked, "Alta", key="stranger"), status=1)
    assert "Give yours with --key" in command(*contributing(masked, "Alta")[:-2], status=1)
    (masked.folder / "Alta.key").write_text("{}")
    assert "is damaged" in command(*contributing(masked, "Alta"), status=1)
    assert not (masked.folder / "Alta.fedmm").exists()


def test_after_a_kill_or_when_asked_again_a_site_sends_the_same_bytes(masked, monkeypatch):
    lost = []

    def dies(path, sums, *rest):
        lost.append(sums["masked"])
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(contributions, "write_tensors", dies)
        command(*contributing(masked, "Alta"))
    first = (file := contributed(masked, names=["Alta"])[0]).read_bytes()
    assert Contribution.read(file).sums["masked"].equal(lost[0])
    command(*contributing(masked, "Alta", f"cache_dir={masked.folder / 'another cache'}"))
    assert file.read_bytes() == first


@pytest.mark.parametrize("is_exact", [False, True])
def test_new_rows_need_a_new_edition_from_every_site(masked, monkeypatch, is_exact):
    """Or two files under one mask would give the new rows away; and two totals, with one site's noise."""
    words, rows = [f"privacy.exact={is_exact}"], reopen(masked.table("Alta"))
    seen = totals_seen(monkeypatch)
    save(masked.table("Alta"), rows[2:])
    combine(masked, *(files := contributed(masked, *words)), *words)
    save(masked.table("Alta"), rows)
    assert "privacy.edition to 2" in command(*contributing(masked, "Alta", *words), status=1)
    words.append("privacy.edition=2")
    command(*contributing(masked, "Alta", *words))
    assert "privacy.edition is 1 there" in combine(masked, *files, *words, status=1)
    combine(masked, *contributed(masked, *words), *words)
    if is_exact:
        assert seen[-1]["rows"].sum() == seen[0]["rows"].sum() + 2
    else:
        assert seen[1]["noise_variance"].item() == pytest.approx(2 * seen[0]["noise_variance"].item())


def test_a_further_site_joins_with_all_its_own_noise_and_a_class_is_added_at_no_cost(masked, monkeypatch):
    seen, files = totals_seen(monkeypatch), contributed(masked)
    combine(masked, *files)
    table = save(masked.folder / "late.csv", [{"text": f"late {n}", "label": "red"} for n in range(9)])
    command("contribute", masked.plan, table, "sites=null", "--out", late := masked.folder / "late.fedmm")
    combine(masked, *files, late)
    own = Contribution.read(late).sums
    torch.testing.assert_close({name: seen[1][name] - seen[0][name] for name in own}, own)
    assert own["noise_variance"].item() == pytest.approx(seen[0]["noise_variance"].item() / 1.5)

    wider = "data.class_names=[blue,green,red,pink]"
    combine(masked, *contributed(masked, wider), wider)
    torch.testing.assert_close(seen[2]["image/sums"][:3], seen[0]["image/sums"], rtol=0, atol=1e-6)
    unused = seen[2]["image/sums"][3]  # any site's rows of it would have all the sites' noise
    assert unused.std().item() == pytest.approx(seen[2]["noise_variance"].sqrt().item(), rel=0.6)
    combine(masked, *contributed(masked, wider), wider)
    assert seen[3]["image/sums"].equal(seen[2]["image/sums"])


def test_a_key_masks_one_message_of_an_edition_whatever_the_table(masked, own_ledger):
    rows = reopen(masked.table("Alta"))
    for own, status in ((rows[:6], 0), (rows[6:], 1)):
        save(masked.table("Alta"), own)
        said = command(*contributing(masked, "Alta"), status=status)
    assert "privacy.edition to 2" in said
    for entry in own_ledger.glob("*.safetensors"):  # as a user may, who is sure that it never left
        entry.unlink()
    (masked.folder / "Alta.fedmm").unlink()
    assert "privacy.edition to 2" in command(*contributing(masked, "Alta"), status=1)
