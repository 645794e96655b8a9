"""The coordinator's runtime: it asks the sites, waits for them, and checks what they send.

Replies are stored until the round's checkpoint, with the list of those that came in time. A round that is
resumed thus adds up the same replies, and asks nobody twice.
"""

import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedmm.evaluation.flat import FlatStatistics
from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.aggregators.base import weighed
from fedmm.federation.messages import Broadcast, Update, with_zeros
from fedmm.federation.privacy.masking import Masking
from fedmm.federation.privacy.masks import PUBLIC_KEY, add_covered, uncover
from fedmm.federation.privacy.settings import Privacy
from fedmm.federation.round_sum import MASKED
from fedmm.federation.rounds import RoundRecord, Runtime
from fedmm.federation.server import Server
from fedmm.federation.state import State
from fedmm.method import RoundContext, Tensors
from fedmm.runtimes import vetting
from fedmm.runtimes.network.ends import Switchboard
from fedmm.runtimes.network.envelopes import Envelope, Heading, Work, opened
from fedmm.runtimes.network.mailbox import tag_of
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.permissions import OWNER_ONLY
from fedmm.utils.storage import read_json, replacing, write_json
from fedmm.version import build

POLL_SECONDS, REMINDER_SECONDS = 0.02, 30
Check = Callable[[int, bytes], str | None]  # from a site's reply to its flaw


@dataclass
class Network(Runtime):
    hub: Switchboard
    server: Server
    privacy: Privacy
    sites: Sequence[str]
    run: str
    replies: Path
    timeout: float
    public_keys: list[str] = field(default_factory=list)  # the sites', if their messages are masked
    rows: dict[str, int] = field(default_factory=dict)  # that each site trained on in this round
    absent: set[str] = field(default_factory=set)  # from any part of this round
    trained: set[int] = field(default_factory=set)
    _late: set[int] = field(default_factory=set)
    _step: str = ""  # the last that was asked for

    def collect_keys(self) -> list[str]:
        """Each site's public key, which the site has made itself."""

        def check(site: int, content: bytes) -> str | None:
            return None if re.fullmatch(PUBLIC_KEY.encode(), content) else "is no key"

        envelope = Envelope(self.heading("keys"), Broadcast({}, RoundContext(0, 0, 0, 0)))
        paths = self.ask(
            range(len(self.sites)), envelope, "keys", vetting.RECORD_BYTES, check, needs_all=True
        )
        return [path.read_text() for path in paths]

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        privacy, method, is_masked = self.privacy, self.server.method, bool(self.public_keys)
        if context.exchange:  # it builds on the first, so a site that missed that has no part in it
            clients = [site for site in clients if self.sites[site] in self.rows]

        def check(site: int, content: bytes) -> str | None:
            update = self._opened(content)
            if is_masked:
                masking = next(each for each in self.server.stages if isinstance(each, Masking))
                return vetting.flaw_of_masked(update, site, masking.length(broadcast, context))
            if privacy.is_on and (update.rows != 1 or update.shares or update.diverged):
                return "claims a weight of its own"
            own, is_noised = replace(context, client=site), privacy.is_by_row and privacy.is_local
            return vetting.flaw_of_update(update, method, broadcast, own, is_noised)

        envelope = Envelope(self.heading("fit"), Broadcast(broadcast, context))
        step, most = f"{context.round}-fit-{context.exchange}", vetting.most_bytes(method, broadcast)
        if not clients:
            return
        for path in self.ask(clients, envelope, step, most, check, needs_all=is_masked):
            update = self._opened(path.read_bytes())
            self.rows[self.sites[update.client]] = update.rows
            self.trained.add(update.client)
            if not (update.diverged or is_masked):
                shapes = method.sum_shapes(broadcast, replace(context, client=update.client))
                update = replace(update, sums=with_zeros(update.sums, shapes))
            yield weighed(update, self.server.aggregator)  # a weight is taken on a site's word only if masked

    def _opened(self, content: bytes) -> Update:
        update = opened(Update, content, self.server.processes.device)
        return replace(update, sums=self.server.method.migrated_sums(update.sums))

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        if self.privacy.is_on:  # no noise covers a score, so none is asked for
            return Statistics()
        envelope = Envelope(self.heading("evaluate"), Broadcast(model, context, request))
        step = f"{context.round}-counts-{request.wanted}"
        return (
            self._masked_counts(envelope, step, request) if self.public_keys else self._counts(envelope, step)
        )

    def _counts(self, envelope: Envelope, step: str) -> Statistics:
        total, device = Statistics(), self.server.processes.device
        classes = len(self.server.scoring.task.class_names)

        def check(site: int, content: bytes) -> str | None:
            return vetting.flaw_of_statistics(
                opened(Statistics, content, device),
                self.sites[site],
                site,
                classes,
                self.server.method.modalities,
            )

        for path in self.ask(range(len(self.sites)), envelope, step, vetting.STATISTICS_BYTES, check):
            total += opened(Statistics, path.read_bytes(), device)
        return total

    def _masked_counts(self, envelope: Envelope, step: str, request: Request) -> Statistics:
        task = self.server.scoring.task
        flat = FlatStatistics(len(task.class_names), task.objective.is_multi_label, request, task.modalities)

        def check(site: int, content: bytes) -> str | None:
            return vetting.flaw_of_masked(self._opened(content), site, flat.size + 1)

        most = 8 * flat.size + vetting.RECORD_BYTES
        paths = self.ask(range(len(self.sites)), envelope, step, most, check, needs_all=True)
        return flat.restore(
            uncover(add_covered(self._opened(path.read_bytes()).sums[MASKED] for path in paths))
        )

    def heading(self, work: Work) -> Heading:
        trained = sorted(self.trained)
        return Heading(build=build(), run=self.run, work=work, trained=trained, public_keys=self.public_keys)

    def attendance(self) -> RoundRecord:
        return {
            "rows": None if self.privacy.is_on or self.public_keys else self.rows,
            "absent": sorted(self.absent),
        }

    def restore(self, checkpoint: State, history: Sequence[RoundRecord] = ()) -> State:
        self.trained = {site for record in history for site in record["clients"]}
        return checkpoint

    def end_round(self) -> None:
        shutil.rmtree(self.replies, ignore_errors=True)
        self.rows, self.absent = {}, set()

    def drop_last_replies(self) -> None:
        """No check can tell which masked reply is wrong, so a resumed round asks for them all again."""
        shutil.rmtree(self.replies / self._step, ignore_errors=True)

    def ask(
        self,
        sites: Sequence[int],
        envelope: Envelope,
        step: str,
        most: int,
        check: Check,
        needs_all: bool = False,
    ) -> list[Path]:
        """The files of the replies that came in time and are sound. Masks cancel only if it has all."""
        self._step, folder = step, self.replies / step
        paths, closed = {site: folder / str(site) for site in sites}, folder / "closed.json"
        if not closed.exists():
            for site, reply in self.replies_to(
                [site for site in sites if not paths[site].exists()], envelope, most
            ):
                try:
                    flaw = "is too large" if len(reply) > most else check(site, reply)
                except UserError:
                    flaw = "is damaged"
                if flaw:
                    say(f"The reply from {self.sites[site]} {flaw}, and is left out.")
                else:
                    with replacing(paths[site], OWNER_ONLY) as draft:
                        draft.write_bytes(reply)
            counted = [site for site in sites if paths[site].exists()]
            missing = [self.sites[site] for site in sites if site not in counted]
            if needs_all and missing:
                raise UserError(
                    f"No sound reply came from {first_few(missing, 10)}, and a masked round needs every "
                    "site. The other replies are kept, and the same command goes on from here."
                )
            if not counted:
                raise UserError("No site gave a sound reply in time. The same command tries the round again.")
            write_json(closed, {"sites": counted})
        counted = read_json(closed, "sites")["sites"]
        self.absent |= {self.sites[site] for site in sites if site not in counted}
        return [paths[site] for site in counted]

    def replies_to(self, sites: Sequence[int], envelope: Envelope, most: int) -> Iterator[tuple[int, bytes]]:
        """As they come, until the time is up. A site that was late and has gone is not waited for again."""
        content, boxes, waiting = envelope.to_bytes(), self.hub.mailboxes, {*sites}
        tag, started = tag_of(content), time.monotonic()
        for site in sites:
            boxes[site].put("request", tag, content)
        reminder = started + REMINDER_SECONDS
        while waiting and time.monotonic() < started + self.timeout:
            for site in [site for site in waiting if boxes[site].tag("reply") == tag]:
                waiting.remove(site)
                self._late.discard(site)
                yield site, boxes[site].get("reply", most + 1)[1]
            if waiting < {*sites} and waiting <= self._late - self.hub.connected:
                break
            self.hub.keep_up(waiting)
            if waiting and time.monotonic() > reminder:
                reminder += time.monotonic() - started
                say(f"Waiting for {self._describe(waiting)}. Any network error is in {self.hub.log}.")
            time.sleep(POLL_SECONDS)
        for site in waiting:
            boxes[site].withdraw()
        if new := waiting - self._late:
            say(f"No reply within {self.timeout:,.0f} s from {self._describe(new)}.")
        self._late |= waiting

    def _describe(self, sites: set[int]) -> str:
        connected = self.hub.connected
        names = (
            self.sites[n] if n in connected else f"{self.sites[n]} (not connected)" for n in sorted(sites)
        )
        return first_few(names, 10)
