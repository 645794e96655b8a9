"""Why a connection fails, and what its ends leave behind. Every socket is a mock, or on loopback."""

import errno
import multiprocessing
import os
import signal
import socket
import ssl
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from cryptography import x509

from fedmm.runtimes.network import credentials, ends, workspaces
from fedmm.runtimes.network.credentials import provision
from fedmm.runtimes.network.mailbox import own_mailbox, tag_of
from fedmm.runtimes.network.scratch import scratch_folder
from fedmm.sites.invitations import Keys
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.storage import write_json

LONGEST = ".".join(["a" * 63, "b" * 63, "c" * 63, "d" * 53, "invalid"])


@pytest.fixture(scope="module")
def federation():
    server, administrator, (site,) = provision(f"{LONGEST}:8002", 1)
    return server, administrator, site


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def dial(federation, tmp_path, monkeypatch, capsys):
    """What a site says in three tries that all meet this error."""

    def dial(error):
        tries = []

        def fail(address, _):
            tries.append(address)
            raise error

        monkeypatch.setattr(socket, "create_connection", fail)
        monkeypatch.setattr(ends, "HEARTBEAT_SECONDS", -1)
        with ends.dialling(federation[2], 0, tmp_path / "log") as site:
            assert [site.keep_up() for _ in range(3)] == [False] * 3
        assert tries == [(LONGEST, 8002)] * 3
        return capsys.readouterr().out

    return dial


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (socket.gaierror(socket.EAI_AGAIN, "Temporary failure"), "not be looked up (Temporary failure)"),
        (TimeoutError("timed out"), "(timed out)"),
        (OSError(errno.ENETUNREACH, "Network is unreachable"), "(Network is unreachable)"),
    ],
)
def test_a_cause_that_may_pass_is_said_once(dial, error, cause):
    (line,) = dial(error).splitlines()
    assert cause in line


def test_a_coordinator_that_has_not_started_is_no_fault(dial):
    assert dial(ConnectionRefusedError()) == ""


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY", "grpc_proxy"])
def test_a_proxy_is_named_once_without_its_password(dial, monkeypatch, variable):
    monkeypatch.setenv(variable, "http://me:secret@127.0.0.1:1")
    said = dial(TimeoutError())
    assert said.count(f"{variable} is set") == 1 and "secret" not in said
    monkeypatch.setenv("no_proxy", ".invalid")
    assert "proxy" not in dial(TimeoutError())


def test_a_program_that_speaks_no_tls_is_named(federation, tmp_path, capsys):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        own = federation[2].model_copy(update={"host": "127.0.0.1", "port": listener.getsockname()[1]})
        with ends.dialling(own, 0, tmp_path / "log") as site:
            assert not site.keep_up()
    assert "does not speak the coordinator's TLS" in capsys.readouterr().out


@pytest.mark.parametrize(("code", "cause"), [(9, "clock"), (10, "clock"), (19, "not that of this")])
def test_a_certificate_is_called_foreign_only_if_it_is(dial, code, cause):
    error = ssl.SSLCertVerificationError()
    error.verify_code, error.verify_message = code, "refused"
    with pytest.raises(UserError, match=cause):
        dial(error)


@pytest.mark.parametrize(("days", "cause"), [(-2, "cannot be used before"), (361, "expired at")])
def test_both_ends_stop_with_the_dates(federation, dial, tmp_path, monkeypatch, days, cause):
    now = datetime.now(UTC) + timedelta(days)
    monkeypatch.setattr(credentials, "_now", lambda: now)
    dates = rf"{cause} \d{{4}}-.* clock says {now:%Y-%m-%d %H:%M}"
    with pytest.raises(UserError, match=f"The invitation {dates}"):
        dial(ConnectionRefusedError())
    with (
        pytest.raises(UserError, match=f"The coordinator's keys {dates}"),
        ends.listening(*federation[:2], 1, tmp_path / "log"),
    ):
        pass


@pytest.mark.parametrize("part", ["authority", "certificate", "key"])
def test_a_cut_or_swapped_text_is_damage(federation, tmp_path, part):
    server, administrator, site = (each.model_dump() for each in federation)
    path = tmp_path / "keys"

    def read(text):
        keys = {"sites": ["A"], "terms": {}, "server": server | {part: text}, "administrator": administrator}
        write_json(path, keys)
        return Keys.read(path)

    whole = server[part]
    assert read(whole).server == federation[0]
    other = site["certificate" if part == "authority" else part]
    for text in ("", whole[:300], whole[:300] + whole[365:], other):
        with pytest.raises(Damaged, match="damaged"):
            read(text)


def test_the_longest_host_is_in_the_certificate(federation):
    certificate = x509.load_pem_x509_certificate(federation[0].certificate.encode())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert names.get_values_for_type(x509.DNSName) == [LONGEST] and len(LONGEST) == 253


@pytest.mark.parametrize("host", [f"{LONGEST}x", "a" * 64, "a..invalid", "a-.invalid"])
def test_what_is_no_host_name_is_refused(host):
    with pytest.raises(UserError, match="HOST:PORT"):
        provision(f"{host}:8002", 1)


def open_to_others(folder):
    """But for the job's public signatures, which NVFlare writes into our closed folders."""
    paths = [path for path in (folder, *folder.rglob("*")) if not path.name.startswith(".__nvfl_")]
    return [path for path in paths if path.stat().st_mode & 0o077]


def wait_until(holds, seconds=120):
    until = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < until
        time.sleep(0.05)


def forked(work):
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("is_site", [True, False])
def test_an_end_that_is_told_to_stop_leaves_nothing(federation, tmp_path, monkeypatch, is_site, ending):
    (server, administrator, site), log = federation, tmp_path / "log"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(ends.Switchboard, "start", lambda _: None)

    def work():
        signal.signal(ending, signal.SIG_DFL)
        with ends.dialling(site, 0, log) if is_site else ends.listening(server, administrator, 1, log) as end:
            (end.mailbox if is_site else end.mailboxes[0]).put("reply", tag_of(b""), b"sums")
            time.sleep(60)

    process = forked(work)
    wait_until(lambda: any(tmp_path.rglob("reply")))
    (scratch,) = tmp_path.glob("fedmm-*")
    assert not open_to_others(scratch)
    os.kill(process.pid, ending)
    process.join(30)
    assert process.exitcode == 128 + ending and not scratch.exists()


def test_signals_are_left_as_they_were():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN), signal.getsignal(signal.SIGTERM)
    try:
        with scratch_folder():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        assert signal.getsignal(signal.SIGTERM) == before[1]
    finally:
        signal.signal(signal.SIGHUP, before[0])


def test_a_job_does_not_bring_the_scratch_folder_back(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMM_SCRATCH", str(tmp_path / "gone"))
    with pytest.raises(FileNotFoundError):
        own_mailbox().put("taken", tag_of(b""))
    assert not (tmp_path / "gone").exists()


LOOK_UP = """
import socket, sys
sys.modules["aiodns"] = None
plain = socket.getaddrinfo
def look_up(host, *rest, **options):
    return plain("127.0.0.1" if str(host).endswith(".invalid") else host, *rest, **options)
socket.getaddrinfo = look_up
"""


@pytest.mark.soak
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_nvflare_reaches_the_longest_host_past_a_proxy_and_ends_cleanly(tmp_path, monkeypatch, ending):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server, administrator, (site,) = provision(f"{LONGEST}:{port}", 1)
    (tmp_path / "sitecustomize.py").write_text(LOOK_UP)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def coordinate():
        service = workspaces._service(server.model_copy(update={"host": "127.0.0.1"}))
        workspaces._service = lambda _: service  # or it would listen on every interface
        with ends.listening(server, administrator, 1, tmp_path / "server.log") as hub:
            hub.mailboxes[0].put("request", tag_of(b"ping"), b"ping")
            while True:
                hub.keep_up([0])
                if hub.mailboxes[0].get("reply")[1] == b"pong":
                    (tmp_path / "answered").touch()
                time.sleep(0.1)

    def join():
        exec(LOOK_UP, {})
        with ends.dialling(site, 0, tmp_path / "site.log") as end:
            while True:
                end.keep_up()
                if (tag := end.mailbox.tag("request")) != end.mailbox.tag("reply"):
                    end.mailbox.put("reply", tag, b"pong")
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ends.PROXY_VARIABLES:
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        both = [forked(coordinate), forked(join)]
        try:
            wait_until((tmp_path / "answered").exists)
            started = [each for end in both for each in psutil.Process(end.pid).children(recursive=True)]
            assert [path for each in tmp_path.glob("fedmm-*") for path in open_to_others(each)] == []
        finally:
            for end in both:
                os.kill(end.pid, ending)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    wait_until(lambda: not any(end.is_alive() for end in both), 30)
    _, alive = psutil.wait_procs(started, 5)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert not any(tmp_path.glob("fedmm-*"))
