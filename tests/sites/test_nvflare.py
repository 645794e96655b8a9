"""Real NVFlare, between separate processes on loopback."""

import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest
from consortium import MARKER, METHODS, SITES, Consortium, holds_marker

from fedmm.cli import app
from fedmm.federation.client import Client
from fedmm.runs.folder import RunFolder
from fedmm.runtimes.network import ends, workspaces
from fedmm.runtimes.network.credentials import provision
from fedmm.sites.site_state import SiteState
from fedmm.utils.errors import UserError

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("no_pages")]
IS_BRIEF = int(os.environ.get("FEDMM_KILLS", "2")) <= 2


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def wait_until(holds, seconds=240):
    until = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < until
        time.sleep(0.2)


@pytest.fixture
def start(lab):
    """A command in a process of its own. It is forked, since the imports take longer than all else."""
    started = []

    def work(words, home, fault):
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        tempfile.tempdir, sys.stdout = str(home / "tmp"), (home / "said.txt").open("a", buffering=1)
        sys.stderr = sys.stdout
        fault(home)
        app([*map(str, words)])

    def start(words, home, fault=lambda home: None):
        started.append(
            multiprocessing.get_context("fork").Process(target=work, args=(words, lab.folder / home, fault))
        )
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()


def before(owner, name, act):
    plain = getattr(owner, name)
    setattr(owner, name, lambda *arguments: (act(*arguments), plain(*arguments))[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def raises_in_round_one(home):
    def fail(*_):
        raise RuntimeError(f"The patient {MARKER} broke it.")

    before(Client, "fit", fail)


def dies_with_an_update_unsent(home):
    before(SiteState, "note", lambda *_: die())


def keep(folder, copy):
    with suppress(shutil.Error):  # NVFlare is still at work, so a file may go while the rest are copied
        shutil.copytree(folder, copy)


def keeps_its_scratch(home):
    before(ends.Switchboard, "stop", lambda hub: keep(hub.folder, home / "kept"))


def dies_before_its_checkpoint(home):
    before(RunFolder, "save_round", lambda *_: (keep(home / "tmp", home / "at the kill"), die()))


@pytest.mark.parametrize("name", ["fedotp"] if IS_BRIEF else METHODS)
def test_three_sites_outlive_an_error_and_two_kills_and_give_the_simulations_result(lab, start, name):
    sites = Consortium(lab, **METHODS[name])
    sites.invite(free_port())
    coordinator = start(sites.coordinating(), "coordinator", dies_before_its_checkpoint)
    steady = start(sites.joining("Oslo"), "at-Oslo")
    failing = [
        start(sites.joining(site), f"at-{site}", fault)
        for site, fault in (("Alta", raises_in_round_one), ("Bergen", dies_with_an_update_unsent))
    ]
    wait_until(lambda: not any(each.is_alive() for each in failing))
    assert [each.exitcode for each in failing] == [1, -signal.SIGKILL]
    assert f"The patient {MARKER}" in (lab.folder / "at-Alta/said.txt").read_text()
    listeners = [
        each.laddr.ip for child in psutil.Process().children(recursive=True) for each in listening_of(child)
    ]
    assert listeners and set(listeners) == {"127.0.0.1"}

    again = [start(sites.joining(site), f"at-{site}") for site in SITES[:2]]
    wait_until(lambda: not coordinator.is_alive())
    assert coordinator.exitcode == -signal.SIGKILL
    wait_until(lambda: not any((lab.folder / "coordinator/tmp").glob("fedmm-*/nvflare/startup/*")))
    everyone = [start(sites.coordinating(), "coordinator", keeps_its_scratch), steady, *again]
    wait_until(lambda: not any(each.is_alive() for each in everyone))
    assert [each.exitcode for each in everyone] == [0] * 4

    sites.assert_as_simulated()
    assert sites.outcome()[1]["federation"]["absent"] == {}
    assert any((lab.folder / "coordinator/at the kill").rglob("reply")) and not holds_marker(
        lab.folder / "coordinator"
    )


def listening_of(process):
    try:
        return [each for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    except psutil.Error:
        return []


def test_a_foreign_certificate_shipped_code_and_a_shell_are_refused(tmp_path, monkeypatch):
    address, trap = f"127.0.0.1:{free_port()}", tmp_path / "trap"
    (server, administrator, (own, _)), (*_, (_, foreign)) = provision(address, 2), provision(address, 2)
    disguised = foreign.model_copy(update={"authority": own.authority, "federation": own.federation})
    with (
        ends.dialling(own, 0, tmp_path / "site.log") as site,
        ends.dialling(foreign, 1, tmp_path / "stranger.log") as stranger,
        ends.dialling(disguised, 1, tmp_path / "intruder.log") as intruder,
    ):
        # The coordinator may allow itself anything. The sites have written their own policies by now.
        monkeypatch.setattr(workspaces, "RIGHTS", "any")
        with ends.listening(server, administrator, 2, tmp_path / "server.log") as hub:
            with pytest.raises(UserError, match="not that of this invitation"):
                stranger.keep_up()
            intruder.process.start()
            assert site.keep_up()
            wait_until(hub.session.get_connected_client_list)

            for shipped in (True, False):
                path = "rogue.Courier" if shipped else "nvflare.app_common.np.np_trainer.NPTrainer"
                monkeypatch.setattr(workspaces, "COURIER", path)
                job = workspaces.for_job(tmp_path / f"job-{shipped}", ["site-0"])
                if shipped:
                    (job / "app/custom").mkdir()
                    (job / "app/custom/rogue.py").write_text(f"open({str(trap)!r}, 'w')")
                meta = hub.session.wait_for_job(hub.session.submit_job(str(job)), 120, 0.5)
                assert meta["status"].startswith("FINISHED") and meta["status"] != "FINISHED:COMPLETED"
                told = str(meta) + (tmp_path / "site.log").read_text()
                assert ("BYOC not permitted" if shipped else "not in allow_list") in told
            assert not trap.exists()
            try:
                listing = hub.session.ls_target("site-0", path="startup")
            except Exception as error:
                listing = str(error)
            assert "client.key" not in str(listing) and "server.key" in hub.session.ls_target(
                "server", path="startup"
            )
            assert [each.name for each in hub.session.get_connected_client_list()] == ["site-0"]
            assert intruder.process.is_running  # and still dialling
