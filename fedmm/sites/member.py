"""How a site answers the coordinator, and what it refuses to answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedmm.assembly.privacy import guarantee_for, masking_for
from fedmm.evaluation.flat import FlatStatistics
from fedmm.federation.messages import Broadcast, Update, to_bytes
from fedmm.federation.privacy.masks import PUBLIC_KEY, Masks, fingerprint_of, public_key_of
from fedmm.federation.round_sum import MASKED
from fedmm.federation.server import drawn_for
from fedmm.method import BaseMethod, RoundContext
from fedmm.runs.folder import RunFolder
from fedmm.runs.results import Federation
from fedmm.runtimes.network.envelopes import DONE, Envelope, Heading
from fedmm.runtimes.vetting import sendable, shapes_of
from fedmm.sites.account import Account
from fedmm.sites.invitations import Invitation
from fedmm.sites.plan import Plan
from fedmm.sites.site import Site
from fedmm.sites.site_results import finish_at_site
from fedmm.sites.site_state import SiteState
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.version import build


@dataclass
class Member:
    """A site that has joined.

    Attributes:
        account: In the site's ledger, where it enters what it releases.
        key: From which its masks derive.
        is_masked: As the site itself works out from the plan. The coordinator has no say in it.
        agrees: Asks the site's owner a question.
    """

    invitation: Invitation
    plan: Plan
    site: Site
    task: Task
    account: Account
    folder: RunFolder
    state: SiteState
    key: X25519PrivateKey
    is_masked: bool
    agrees: Callable[[str], bool]
    _is_entered: bool = False  # in the ledger

    @property
    def method(self) -> BaseMethod:
        return self.site.client.setup.training.method

    def answer(self, envelope: Envelope) -> bytes:
        heading, asked = envelope.heading, envelope.broadcast
        if reason := self._objection_to_run(heading) or self._objection_to_work(heading, asked):
            raise UserError(f"The coordinator {reason}. It was not answered.")
        if heading.work == "keys":
            return public_key_of(self.key).encode()
        if self.is_masked and not self.state.public_keys:
            self._accept_keys(heading)
        asked = replace(
            asked, context=replace(asked.context, seed=self.plan.config.seed, client=None, labels=())
        )
        if heading.work == "finish":
            federation = Federation(
                by="network",
                sites=self.invitation.sites,
                id=self.invitation.credentials.federation,
                site=self.invitation.sites[self.invitation.site],
                is_masked=self.is_masked,
                test_fraction=self.plan.test_fraction,
            )
            finish_at_site(self.plan, self.task, self.site, self.folder, federation, heading, asked)
            return DONE
        reply, contents = self._fit(asked, heading.run) if heading.work == "fit" else self._evaluate(asked)
        self.state.note(heading.work, asked.context, reply, contents)
        what = "an update" if heading.work == "fit" else "counts"
        say(
            f"Round {asked.context.round} of {asked.context.rounds}: sent {what}, {len(reply) / 1e3:,.0f} kB"
            + (", masked." if self.is_masked else ".")
        )
        return reply

    def _objection_to_run(self, heading: Heading) -> str | None:
        state, number = self.state, self.invitation.site
        if heading.build != build():
            return f"runs fedmm {heading.build:.40}, and this is {build()}. Install the same build"
        if state.run not in ("", heading.run):
            return f"has begun a new run. Another output than {self.folder.path} joins it"
        if number in heading.trained and not state.updates:
            return f"has updates of yours that {self.folder.path} knows nothing of. Give the earlier output"
        if heading.work == "keys" or not self.is_masked:
            return None
        keys = heading.public_keys
        is_whole = len(keys) == len(set(keys)) == len(self.invitation.sites)
        if not is_whole or not all(re.fullmatch(PUBLIC_KEY, key) for key in keys):
            return "did not send one key for each site, which the masks need"
        if keys[number] != public_key_of(self.key):
            return f"has another key for you than the one in {self.folder.path}. Give any earlier output"
        if state.public_keys and keys != state.public_keys:
            pairs = zip(self.invitation.sites, keys, state.public_keys, strict=True)
            return f"has swapped the key of {first_few(name for name, new, old in pairs if new != old)}"
        return None

    def _objection_to_work(self, heading: Heading, asked: Broadcast) -> str | None:
        if heading.work == "keys":
            return None
        work, context, state, config = heading.work, asked.context, self.state, self.plan.config
        private = self.site.client.setup.untrained
        shared = {name: value for name, value in self.method.trained().items() if name not in private}
        rounds, step = self.method.plan_rounds(config.federation.rounds), [context.round, context.exchange]
        if not (
            0 < context.round <= context.rounds <= rounds
            and 0 <= context.exchange < self.method.exchanges_in(context)
        ):
            return "asked for a round that the plan does not have"
        if shapes_of(asked.tensors) != shapes_of(dict(shared)):
            return "sent other tensors than the plan's model has"
        if work == "evaluate" and (config.privacy.is_on or not asked.request):
            return "asked for scores that the plan withholds"
        if (work == "fit" and step < state.step) or (
            work == "evaluate" and context.round < state.scored_round
        ):
            return "asked again for a round that is past"
        if work == "fit" and self.is_masked and self.invitation.site not in self._sample(context):
            return "asked for an update in a round that this site is not drawn for"
        guarantee = guarantee_for(config, self.method, len(self.invitation.sites))
        if work == "fit" and step > state.step and guarantee and state.updates >= guarantee.releases:
            return "asked for more updates than the privacy budget allows"
        return None

    def _sample(self, context: RoundContext) -> list[int]:
        config = self.plan.config
        return drawn_for(
            context.round, self.method, config.federation, len(self.invitation.sites), config.seed
        )

    def _accept_keys(self, heading: Heading) -> None:
        session = self.invitation.session(heading.run, heading.public_keys)
        say(
            f"The fingerprint of the sites' keys is {fingerprint_of(session)}. Compare it with the other "
            "sites', and not through the coordinator, which could otherwise undo the masks."
        )
        if not self.agrees("Do they all have that fingerprint?"):
            raise UserError("You did not accept the keys, and nothing of your rows was sent.")
        self.state.keep_keys(heading.run, heading.public_keys)

    @property
    def _masks(self) -> Masks:
        return Masks(self.key, self.invitation.session(self.state.run, self.state.public_keys))

    def _fit(self, asked: Broadcast, run: str) -> tuple[bytes, list[str]]:
        if [asked.context.round, asked.context.exchange] == self.state.step:
            return self.state.update, ["the last update again"]
        update = self._update(asked)
        contents = [
            f"{name} {list(shape)}" for name, shape in shapes_of(update.tensors | update.sums).items()
        ]
        contents += [f"rows: {update.rows}", *(f"loss {name}" for name in update.losses)]
        if update.shares:
            contents.append("shares of rows")
        if self.is_masked:
            keys = [self.state.public_keys[site] for site in self._sample(asked.context)]
            masking = replace(masking_for(self.plan.config, self.method), masks=self._masks, public_keys=keys)
            update = masking.on_client(update, asked.tensors, asked.context)
        self.state.keep_update(run, asked.context, to_bytes(update))
        return self.state.update, contents

    def _update(self, asked: Broadcast) -> Update:
        account, federation = self.account, self.invitation.credentials.federation
        if account.guarantee and self.plan.config.privacy.is_by_row:
            sums = (
                self.site.sums_of(account.new_rows, asked.tensors, asked.context) if account.is_due else None
            )
            return Update(
                self.invitation.site, 1, {}, sums=account.total_of(account.record(sums, federation))
            )
        if not self._is_entered:
            account.record({} if account.is_due else None, federation)
            self._is_entered = True
        return sendable(self.site.client.fit(asked.tensors, asked.context))

    def _evaluate(self, asked: Broadcast) -> tuple[bytes, list[str]]:
        request, context, state = asked.request, asked.context, self.state
        assert request
        if context.round == state.scored_round and request.wanted in state.scores:
            return state.scores[request.wanted], ["the last counts again"]
        statistics = self.site.client.evaluate(asked.tensors, context, replace(request, adapts=True))
        contents = [f"counts by {kind}" for kind in statistics.groups]
        contents += [f"losses of {pattern}" for pattern in statistics.losses]
        if not self.is_masked:
            return to_bytes(statistics), contents
        task = self.task
        flat = FlatStatistics(len(task.class_names), task.objective.is_multi_label, request, task.modalities)
        message = f"{request.wanted} {context.round}"
        covered = self._masks.cover(flat.flatten(statistics), message, state.public_keys)
        reply = to_bytes(Update(self.invitation.site, 1, {}, sums={MASKED: covered}))
        state.keep_scores(context, request.wanted, reply)
        return reply, contents
