"""The coordinator and its sites in one process, with a stand-in for NVFlare between their mailboxes."""

import shutil
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import torch
from consortium import SITES, Consortium, command

from fedmm.federation.messages import Update, from_bytes
from fedmm.runtimes.network import runtime
from fedmm.runtimes.network.envelopes import Envelope
from fedmm.runtimes.network.mailbox import Mailbox
from fedmm.sites import coordinator, invitations, join

CPU = torch.device("cpu")
provisioned_once = cache(invitations.provision)  # the keys for TLS take longer than a whole federation


class Wires:
    """`tamper` sees every reply, and may change it or hold it back.

    Without `masks`, the three sites send as two would.
    """

    def __init__(self, lab, monkeypatch, masks=True, **settings):
        if not masks:
            monkeypatch.setattr(invitations, "masked_sites_for", lambda *_: 0)
        self.sites, self.members, self.carried = Consortium(lab, **settings), {}, []
        self.log = lab.folder / "network.log"
        self.tamper, self.connected = lambda site, envelope, reply: reply, {0, 1, 2}
        monkeypatch.setattr(join, "dialling", lambda *_: nullcontext())
        monkeypatch.setattr(join, "_serve", lambda own, _: self.members.update({own.invitation.site: own}))
        monkeypatch.setattr(coordinator, "listening", lambda *_: nullcontext(self))
        self.now = 0  # the coordinator's clock, which runs only while it waits
        monkeypatch.setattr(runtime, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=self._wait))
        with monkeypatch.context() as patch:
            patch.setattr(invitations, "provision", provisioned_once)
            self.sites.invite()
        self.join(*SITES)

    def _wait(self, _):
        self.now += 10

    def join(self, *names):
        for name in names:
            command(*self.sites.joining(name))

    def coordinate(self, *words, **options):
        shutil.rmtree(mail := self.sites.folder / "coordinator/mail", ignore_errors=True)
        self.mailboxes = [Mailbox(mail / site) for site in SITES]
        return command(*self.sites.coordinating(*words), **options)

    def keep_up(self, awaited):
        for site in self.connected & awaited:
            tag, request = self.mailboxes[site].get("request")
            envelope = Envelope.from_bytes(request, CPU)
            if reply := self.tamper(site, envelope, self.members[site].answer(envelope)):
                self.carried.append((site, envelope, reply))
                self.mailboxes[site].put("reply", tag, reply)

    def updates(self):
        return [from_bytes(Update, reply) for _, asked, reply in self.carried if asked.heading.work == "fit"]
