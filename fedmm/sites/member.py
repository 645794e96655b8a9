"""`fedmm join`: a site in a federation over a network. An error ends it here, and is told to nobody else."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from fedmm.assembly.participants import RealSites
from fedmm.assembly.parties import scoring_for
from fedmm.assembly.privacy import guarantee_for
from fedmm.assembly.summary import summarise
from fedmm.config.files import read_overrides, validate
from fedmm.config.schema import flatten, overlay
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.evaluator import Evaluator
from fedmm.evaluation.statistics import Statistics
from fedmm.federation.messages import Broadcast, to_bytes
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.state import State
from fedmm.method import BaseMethod
from fedmm.options import setting_of
from fedmm.reporting import terminal
from fedmm.reporting.examples import render_examples
from fedmm.reporting.page import render_scores
from fedmm.runs.folder import RunFolder, write_examples
from fedmm.runs.results import Federation
from fedmm.runtimes.network.credentials import require_nvflare
from fedmm.runtimes.network.ends import Dialler, dialling
from fedmm.runtimes.network.envelopes import DONE, Envelope
from fedmm.runtimes.vetting import sendable, shapes_of
from fedmm.sites import consent
from fedmm.sites.invitations import Invitation, refuse_plug_ins
from fedmm.sites.ledger import Ledger
from fedmm.sites.plan import MODELS, OWN, Plan, differences, is_under, model_folders
from fedmm.sites.site import Site, guard_small_classes, own_table, read_rows
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.errors import UserError
from fedmm.utils.files import folder_digest
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes
from fedmm.version import build

POLL_SECONDS, FAREWELL_SECONDS = 0.02, 2


def join(file: Path, table: Path, overrides: Sequence[str], agrees: Callable[[], bool]) -> None:
    require_nvflare()
    invitation, changes = Invitation.read(file), read_overrides(overrides)
    plan = plan_in(invitation, changes)
    config, processes, name = plan.config, Processes(), invitation.sites[invitation.site]
    folder = RunFolder(config, processes)
    if results := folder.finished_results():
        if not results.federation or results.federation.id != invitation.credentials.federation:
            raise UserError(f"{folder.path} holds another run. Choose another output.")
        return terminal.show_results(results, folder.path)

    own = {key for key, _ in flatten(changes)}
    folders = {
        setting: path for setting, path in model_folders(config).items() if setting_of(setting) not in own
    }
    if unvouched := sorted(folders.keys() - invitation.folders.keys()):
        raise UserError(
            f"The plan names a folder of this machine under {unvouched[0]}. fedmm reads none on its word."
        )
    say(consent.describe(invitation, plan, folders))
    if invitation.version != build():
        say(
            f"The invitation is from fedmm {invitation.version}. "
            f"The coordinator must now run {build()}, as you do."
        )
    task = plan.task(Encoders(config.encoders, config.cache_dir, processes))
    source = own_table(plan, table, list(changes.get("data", {}).get("columns") or ()))
    data = read_rows(plan, task, source, name)
    guard_small_classes(plan, task, data)
    if not agrees():
        raise UserError("You did not agree, and nothing was sent.")
    for setting, path in folders.items():
        if folder_digest(path) != invitation.folders[setting]:
            raise UserError(f"{path} is not the coordinator's model. Set {setting} to a copy of that.")

    method = plan.method(task)
    if other := differences(plan.terms(task), invitation.terms):
        raise UserError(
            f"The coordinator has other models or settings: {other}. A hub model takes id@revision."
        )
    guarantee = guarantee_for(config, method, len(invitation.sites))
    with folder.claimed(), torch.enable_grad():
        site = Site.of(plan, task, data, invitation.site, method, guarantee)
        folder.write_setup(site.completed.completion.summary())
        about = digest(
            invitation.credentials.federation, invitation.site, [row.fingerprint for row in data.train]
        )
        member = Member(
            invitation, plan, site, task, guarantee, folder, Ledger(folder.path, site.client, about)
        )
        with dialling(invitation.credentials, invitation.site, folder.path / "network.log") as dialler:
            _serve(member, dialler)


def plan_in(invitation: Invitation, changes: dict[str, object]) -> Plan:
    """Where things are on this machine is never the invitation's to say."""
    if invitation.site >= len(invitation.sites):
        raise UserError("The invitation is damaged: it is for none of its sites. Ask for it again.")
    if fixed := [key for key, _ in flatten(changes) if not is_under(key, (*OWN, *MODELS))]:
        raise UserError(
            f"{fixed[0]} is the plan's to set. A site can set: {', '.join((*OWN[:-1], *MODELS))}."
        )
    settings = {key: value for key, value in invitation.plan.items() if key not in OWN}
    refuse_plug_ins(settings)
    settings["aggregator"] = {key: value for key, value in settings["aggregator"].items() if key != "probe"}
    own: dict[str, object] = {
        "output": f"runs/{Path(invitation.sites[invitation.site]).name.strip('.')}-joined",
        "trackers": [],
    }
    own |= {"federation": {"clients": len(invitation.sites)}}
    return Plan.of(validate(overlay(overlay(settings, own | {"data": {"root": None}}), changes)).as_json())


def _serve(member: "Member", dialler: Dialler) -> None:
    box, was_reached = dialler.mailbox, None
    while not member.folder.results.exists():
        is_reached = dialler.keep_up()
        if is_reached != was_reached:
            say(
                f"{'Connected to' if is_reached else 'Waiting for'} the coordinator at {dialler.own.address}."
            )
            was_reached = is_reached
        if box.tag("request") == box.tag("reply"):
            time.sleep(POLL_SECONDS)
            continue
        tag, request = box.get("request")
        box.put(
            "reply", tag, member.answer(Envelope.from_bytes(request, member.task.encoders.processes.device))
        )
    until = time.monotonic() + 10 * FAREWELL_SECONDS
    while box.tag("taken") != box.tag("reply") and time.monotonic() < until:
        time.sleep(POLL_SECONDS)
    time.sleep(FAREWELL_SECONDS)  # for the last word to arrive


@dataclass(frozen=True)
class Member:
    invitation: Invitation
    plan: Plan
    site: Site
    task: Task
    guarantee: Guarantee | None
    folder: RunFolder
    ledger: Ledger

    @property
    def method(self) -> BaseMethod:
        return self.site.client.setup.training.method

    def answer(self, envelope: Envelope) -> bytes:
        heading, asked = envelope.heading, envelope.broadcast
        if reason := self._objection(envelope):
            raise UserError(f"The coordinator {reason}. It was not answered.")
        asked = replace(
            asked, context=replace(asked.context, seed=self.plan.config.seed, client=None, labels=())
        )
        if heading.work == "finish":
            self._finish(asked, heading.scales)
            return DONE
        reply, contents = self._fit(asked, heading.run) if heading.work == "fit" else self._evaluate(asked)
        self.ledger.note(heading.work, asked.context, reply, contents)
        what = "an update" if heading.work == "fit" else "counts"
        say(
            f"Round {asked.context.round} of {asked.context.rounds}: sent {what}, {len(reply) / 1e3:,.0f} kB."
        )
        return reply

    def _objection(self, envelope: Envelope) -> str | None:
        work, context, ledger = envelope.heading.work, envelope.broadcast.context, self.ledger
        shared = {
            name: value
            for name, value in self.method.trained().items()
            if name not in self.site.client.setup.untrained
        }
        rounds, step = (
            self.method.plan_rounds(self.plan.config.federation.rounds),
            [context.round, context.exchange],
        )
        if envelope.heading.build != build():
            return f"runs fedmm {envelope.heading.build:.40}, and this is {build()}. Install the same build"
        if ledger.run not in ("", envelope.heading.run):
            return (
                f"has begun a new run. Another output than {self.folder.path} joins it, spending epsilon anew"
            )
        is_forgetful = self.invitation.site in envelope.heading.trained and not ledger.updates
        if is_forgetful and (self.guarantee or self.site.client.setup.untrained):
            return f"has updates of yours that {self.folder.path} knows nothing of. Give the earlier output"
        if not (
            0 < context.round <= context.rounds <= rounds and 0 <= context.exchange < self.method.exchanges
        ):
            return "asked for a round that the plan does not have"
        if shapes_of(envelope.broadcast.tensors) != shapes_of(dict(shared)):
            return "sent other tensors than the plan's model has"
        if work == "evaluate" and (self.guarantee or not envelope.broadcast.request):
            return "asked for scores that the plan withholds"
        if work == "fit" and step < ledger.step:
            return "asked again for a round that is past"
        if (
            work == "fit"
            and step > ledger.step
            and self.guarantee
            and ledger.updates >= self.guarantee.releases
        ):
            return "asked for more updates than the privacy budget allows"
        return None

    def _fit(self, asked: Broadcast, run: str) -> tuple[bytes, list[str]]:
        if [asked.context.round, asked.context.exchange] == self.ledger.step:
            return self.ledger.update, ["the last update again"]
        update = sendable(self.site.client.fit(asked.tensors, asked.context))
        self.ledger.keep_update(run, asked.context, to_bytes(update))
        figures = [f"rows: {update.rows}", *(f"loss {name}" for name in update.losses)]
        if update.shares:
            figures.append("shares of rows")
        return self.ledger.update, [
            *(f"{name} {list(shape)}" for name, shape in shapes_of(update.tensors | update.sums).items()),
            *figures,
        ]

    def _evaluate(self, asked: Broadcast) -> tuple[bytes, list[str]]:
        assert asked.request
        statistics: Statistics = self.site.client.evaluate(
            asked.tensors, asked.context, replace(asked.request, adapts=True)
        )
        return to_bytes(statistics), [
            *(f"counts by {kind}" for kind in statistics.groups),
            *(f"losses of {each}" for each in statistics.losses),
        ]

    def _finish(self, asked: Broadcast, scales: dict[str, tuple[float, int]]) -> None:
        """The site's own version of the model, scored here on its own test rows."""
        client, setup, context = self.site.client, self.site.client.setup, asked.context
        evaluator = Evaluator(
            setup.evaluator.inference, setup.evaluator.scenario, self.plan.class_names, "owner"
        )
        own = replace(
            client, setup=replace(setup, evaluator=evaluator), held_out=replace(client.held_out, size=0)
        )
        config, scoring = (
            self.plan.config,
            scoring_for(self.plan.config, self.task, has_validation_rows=False),
        )
        multiples = {pattern: scale for pattern, (scale, _) in scales.items()}
        record, mistakes = scoring.in_detail(
            partial(own.evaluate, asked.tensors, context), multiples, adapts=True
        )
        calibration = {pattern: {"scale": scale, "rows": rows} for pattern, (scale, rows) in scales.items()}
        name, sites = self.invitation.sites[client.number], self.invitation.sites
        # A site has no log of the rounds, so this one record stands for them all.
        record |= {"round": context.round, "clients": [client.number], "diverged": [], "seconds": 0}
        record |= {"communicated_values": 0, "calibration": calibration or None}
        record |= {"rows": {name: len(client.rows)}, "absent": []}

        federation = Federation(
            by="network", sites=sites, id=self.invitation.credentials.federation, site=name
        )
        participants = RealSites(federation, {}, self.task.encoders)
        results = summarise(config, scoring, self.method, asked.tensors, len(sites), participants, [record])
        results = results.model_copy(update={"validation_selected": None, "best_on_test": None})
        examples = render_examples(config, self.site.completed.completion, mistakes)
        write_examples(self.folder.path, examples)
        self.folder.write_page(render_scores(results, has_examples=examples is not None))
        self.folder.finish(State(client.version_of(asked.tensors)), results)
        terminal.show_results(results, self.folder.path)
