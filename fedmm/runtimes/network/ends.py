"""The two ends of the connection. Each keeps its NVFlare process going, and the hub the job too."""

import io
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.request import proxy_bypass

from fedmm.runtimes.network import workspaces
from fedmm.runtimes.network.credentials import ADMINISTRATOR, ORGANISATION, Credentials, name_of
from fedmm.runtimes.network.mailbox import HOLD_SECONDS, Mailbox
from fedmm.runtimes.network.scratch import kill_descendants, scratch_folder
from fedmm.utils.console import say
from fedmm.utils.errors import UserError

HEARTBEAT_SECONDS = 2
START_SECONDS = 120  # for a process or a job, on a busy machine
GATHER_SECONDS = 15  # a job waits this long for the other sites, as starting another takes as long
PROXY_VARIABLES = ("https_proxy", "grpc_proxy", "all_proxy", "http_proxy")
OUT_OF_DATE = (9, 10)  # OpenSSL's codes for a certificate that is not yet valid, and for one that has expired


class Process:
    def __init__(self, role: str, folder: Path, log: Path, *settings: str) -> None:
        """`folder` is a temporary one, with its workspace and its mail."""
        workspace = folder / "nvflare"
        own = ["secure_train=true", f"org={ORGANISATION}", "config_folder=config", *settings]
        launch = [sys.executable, "-m", "fedmm.runtimes.network.launch", role]
        self.command = [*launch, "-m", str(workspace), "-s", f"fed_{role}.json", "--set", *own]
        self.workspace, self.log = workspace, log
        self.environment = os.environ | {"FEDMM_SCRATCH": str(folder)}
        self.child: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def start(self) -> None:
        self.stop()
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.workspace,
                env=self.environment,
                start_new_session=True,
                umask=0o077,
            )

    def stop(self) -> None:
        if child := self.child:
            if self.is_running:  # or its number may be another's by now
                kill_descendants(child.pid)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.communicate()
            self.child = None


def _answers(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), 5):
        return True
    return False


def _proxy_variable(host: str) -> str | None:
    """The one that would send other programs to this host through a proxy. Its value may hold a password."""
    if host == "localhost" or host.startswith("127."):
        return None
    names = (name for each in PROXY_VARIABLES for name in (each, each.upper()))
    found = next((name for name in names if os.environ.get(name)), None)
    return found if found and not proxy_bypass(host) else None


class Dialler:
    """A site's end. It opens no port that another machine can reach."""

    def __init__(self, own: Credentials, site: int, folder: Path, log: Path) -> None:
        self.own, self.mailbox, self._next_try = own, Mailbox(folder / "mail"), 0.0
        self.workspace = workspaces.for_site(folder / "nvflare", own, name_of(site))
        settings = f"uid={name_of(site)}", f"heart_beat_interval={HEARTBEAT_SECONDS}"
        self.process = Process("client", folder, log, *settings)
        self._said: set[str] = set()

    def keep_up(self) -> bool:
        """Whether the coordinator has been reached."""
        if time.monotonic() > self._next_try:
            self._next_try = time.monotonic() + HEARTBEAT_SECONDS
            self.own.require_current("The invitation", "ask the coordinator for a new one")
            if not self.process.is_running and self._is_there():
                self.process.start()
        return self.process.is_running

    def _is_there(self) -> bool:
        """NVFlare would go on dialling in silence, whatever is wrong.

        It dials directly, as this does: its aiohttp driver reads no proxy from the environment.
        """
        context = ssl.create_default_context(cadata=self.own.authority)
        context.check_hostname, context.verify_flags = False, ssl.VERIFY_DEFAULT  # NVFlare checks the name
        context.load_cert_chain(self.workspace / "startup/client.crt", self.workspace / "startup/client.key")
        try:
            with (
                socket.create_connection((self.own.host, self.own.port), 10) as plain,
                context.wrap_socket(plain),
            ):
                return True
        except ssl.SSLCertVerificationError as error:
            if error.verify_code in OUT_OF_DATE:
                raise UserError(
                    f"By this machine's clock, {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime())}, the "
                    f"certificate at {self.own.address} is out of date ({error.verify_message}). "
                    "Set the clock right, or ask the coordinator for a new invitation."
                ) from None
            raise UserError(
                f"The certificate at {self.own.address} is not that of this invitation's federation "
                f"({error.verify_message}). Nothing was sent. Ask the coordinator for its current "
                "invitation. If this is that one, a proxy or firewall that inspects TLS may be in the way."
            ) from None
        except OSError as error:
            self._explain(error)
            return False

    def _explain(self, error: OSError) -> None:
        """Any of these may pass, so the site goes on waiting."""
        address = self.own.address
        if isinstance(error, socket.gaierror):
            self._say_once(
                "name",
                f"The name {self.own.host} could not be looked up ({error.strerror}). Check its spelling, "
                "and this machine's DNS or VPN. fedmm goes on trying.",
            )
        elif isinstance(error, ConnectionError | ssl.SSLEOFError):
            pass  # as when the coordinator has not started yet, be it behind a tunnel
        elif isinstance(error, ssl.SSLError):
            self._say_once(
                "stranger",
                f"What answers at {address} does not speak the coordinator's TLS ({error.reason}). "
                "It may be a proxy, or another program. fedmm goes on trying.",
            )
        else:
            self._say_once(
                "route",
                f"Nothing answers at {address} ({error.strerror or 'timed out'}). Its machine may be off, "
                "or a firewall in the way. fedmm goes on trying.",
            )
        if variable := _proxy_variable(self.own.host):
            self._say_once(
                "proxy",
                f"{variable} is set, but NVFlare cannot use a proxy and dials directly. If this network "
                f"has no other way out, ask for outgoing connections to {address} to be allowed.",
            )

    def _say_once(self, cause: str, message: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            say(message)


class Switchboard:
    """The coordinator's end."""

    def __init__(
        self, server: Credentials, administrator: Credentials, sites: int, folder: Path, log: Path
    ) -> None:
        self.folder, self.address, self.log = folder, server.address, log
        self.mailboxes = [Mailbox(folder / "mail" / name_of(site)) for site in range(sites)]
        workspaces.for_server(folder / "nvflare", server, sites)
        self.process = Process("server", folder, log)
        self.kit = workspaces.for_administrator(folder / "administrator", administrator)
        self._local = workspaces.local_host(server), server.port
        self._credentials = server, administrator
        self.connected: set[int] = set()
        self._job: str | None = None
        self._invited: set[int] = set()  # to that job
        self._submitted = self._checked = self._joined = 0.0

    def _require_current(self) -> None:
        for each in self._credentials:
            each.require_current(
                "The coordinator's keys", "run fedmm invite again, and send every site its new invitation"
            )

    def start(self) -> None:
        self._require_current()
        if _answers(*self._local):
            raise UserError(
                f"Something already listens at {self.address}. Stop it, or invite the sites to another port."
            )
        self.process.start()
        until = time.monotonic() + START_SECONDS
        while not _answers(*self._local):
            if not self.process.is_running or time.monotonic() > until:
                raise UserError(f"NVFlare's server did not start at {self.address}. See {self.log}.")
            time.sleep(0.2)

    @cached_property
    def session(self) -> Any:
        from nvflare.fuel.flare_api.flare_api import new_secure_session

        with redirect_stdout(io.StringIO()):
            return new_secure_session(ADMINISTRATOR, str(self.kit), timeout=START_SECONDS, command_timeout=30)

    def _close_session(self) -> None:
        with suppress(Exception):  # there may be none, or no server
            vars(self).pop("session").close()

    def stop(self) -> None:
        self._close_session()
        self.process.stop()

    def keep_up(self, awaited: Collection[int]) -> None:
        """A site that has just come, or come back, is in no job. So the job is started anew."""
        if time.monotonic() < self._checked + HEARTBEAT_SECONDS:
            return
        self._require_current()
        if not self.process.is_running:
            raise UserError(
                f"NVFlare's server has stopped; see {self.log}. The same command resumes the run."
            )
        try:
            self._tend(awaited)
        except Exception as error:  # a command fails in many ways if a site dies during it
            with self.log.open("a", encoding="utf-8") as log:
                print(f"The session with NVFlare's server is opened again, after {error!r}", file=log)
            self._close_session()
        self._checked = time.monotonic()

    def _tend(self, awaited: Collection[int]) -> None:
        heard = {each.name: each.last_connect_time or 0 for each in self.session.get_connected_client_list()}
        sites = range(len(self.mailboxes))
        connected = {
            site for site in sites if heard.get(name_of(site), 0) > time.time() - 4 * HEARTBEAT_SECONDS
        }
        self._joined = time.monotonic() if connected - self.connected else self._joined
        self.connected = connected
        is_gathered = {*awaited} <= connected or time.monotonic() > self._joined + GATHER_SECONDS
        if is_gathered and (wanted := connected & {*awaited}) and not self._job_reaches(wanted):
            self._submit()

    def _job_reaches(self, sites: set[int]) -> bool:
        status = self._job and self.session.get_job_status(self._job)
        if not status or status.startswith("FINISHED") or not sites <= self._invited:
            return False
        if status != "RUNNING":
            return time.monotonic() < self._submitted + START_SECONDS
        silent = [name_of(site) for site in sites if self.mailboxes[site].idle_seconds() > 2 * HOLD_SECONDS]
        found = silent and self.session.get_client_job_status(silent)
        return not any(each.get("status") == "no_jobs" for each in found or ())

    def _submit(self) -> None:
        if self._job:
            with suppress(Exception):  # it may have ended meanwhile
                self.session.abort_job(self._job)
        self._invited, self._submitted = self.connected, time.monotonic()
        job = workspaces.for_job(self.folder / "job", [*map(name_of, sorted(self._invited))])
        self._job = self.session.submit_job(str(job))


@contextmanager
def dialling(own: Credentials, site: int, log: Path) -> Iterator[Dialler]:
    with scratch_folder() as folder:
        dialler = Dialler(own, site, folder, log)
        try:
            yield dialler
        finally:
            dialler.process.stop()


@contextmanager
def listening(
    server: Credentials, administrator: Credentials, sites: int, log: Path
) -> Iterator[Switchboard]:
    with scratch_folder() as folder:
        hub = Switchboard(server, administrator, sites, folder, log)
        try:
            hub.start()
            yield hub
        finally:
            hub.stop()
