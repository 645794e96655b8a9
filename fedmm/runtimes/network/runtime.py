"""The coordinator's runtime: it asks the sites, waits for them, and checks what they send.

Replies are stored until the round's checkpoint, with the list of those that came in time. A round that is
resumed thus adds up the same replies, and asks nobody twice.
"""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedmm.evaluation.statistics import Request, Statistics
from fedmm.federation.aggregators.base import weighed
from fedmm.federation.messages import Broadcast, Update, with_zeros
from fedmm.federation.privacy.settings import Privacy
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
    rows: dict[str, int] = field(default_factory=dict)  # that each site trained on in this round
    absent: set[str] = field(default_factory=set)  # from any part of this round
    trained: set[int] = field(default_factory=set)
    _late: set[int] = field(default_factory=set)

    def fit(self, clients: Sequence[int], broadcast: Tensors, context: RoundContext) -> Iterator[Update]:
        privacy, device = self.privacy, self.server.processes.device

        def check(site: int, content: bytes) -> str | None:
            own, is_noised = replace(context, client=site), privacy.is_by_row and privacy.is_local
            update = opened(Update, content, device)
            if privacy.is_on and (update.rows != 1 or update.shares or update.diverged):
                return "claims a weight of its own"
            return vetting.flaw_of_update(update, self.server.method, broadcast, own, is_noised)

        envelope = Envelope(self.heading("fit"), Broadcast(broadcast, context))
        most = vetting.most_bytes(self.server.method, broadcast)
        if not clients:
            return
        for path in self.ask(clients, envelope, f"{context.round}-fit-{context.exchange}", most, check):
            update = opened(Update, path.read_bytes(), device)
            self.rows[self.sites[update.client]] = update.rows
            self.trained.add(update.client)
            if not update.diverged:
                shapes = self.server.method.sum_shapes(broadcast, replace(context, client=update.client))
                update = replace(update, sums=with_zeros(update.sums, shapes))
            yield weighed(update, self.server.aggregator)  # no site's weight is taken on its word

    def evaluate(self, model: Tensors, context: RoundContext, request: Request) -> Statistics:
        total, device = Statistics(), self.server.processes.device
        if self.privacy.is_on:  # no noise covers a score, so none is asked for
            return total

        def check(site: int, content: bytes) -> str | None:
            statistics = opened(Statistics, content, device)
            return vetting.flaw_of_statistics(
                statistics, self.sites[site], site, len(self.server.scoring.task.class_names)
            )

        envelope = Envelope(self.heading("evaluate"), Broadcast(model, context, request))
        step, everyone = f"{context.round}-{request.wanted}", range(len(self.sites))
        for path in self.ask(everyone, envelope, step, vetting.STATISTICS_BYTES, check):
            total += opened(Statistics, path.read_bytes(), device)
        return total

    def heading(self, work: Work) -> Heading:
        return Heading(build=build(), run=self.run, work=work, trained=sorted(self.trained))

    def attendance(self) -> RoundRecord:
        return {"rows": None if self.privacy.is_on else self.rows, "absent": sorted(self.absent)}

    def restore(self, checkpoint: State, history: Sequence[RoundRecord] = ()) -> State:
        self.trained = {site for record in history for site in record["clients"]}
        return checkpoint

    def end_round(self) -> None:
        shutil.rmtree(self.replies, ignore_errors=True)
        self.rows, self.absent = {}, set()

    def ask(self, sites: Sequence[int], envelope: Envelope, step: str, most: int, check: Check) -> list[Path]:
        """The files of the replies that came in time and are sound."""
        paths, closed = (
            {site: self.replies / step / str(site) for site in sites},
            self.replies / step / "closed.json",
        )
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
