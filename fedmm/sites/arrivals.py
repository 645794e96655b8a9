"""The sites' files as `combine` receives them: each for this plan, each site once, and no mask unmatched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedmm.assembly.privacy import masking_for
from fedmm.federation.messages import Update, with_zeros
from fedmm.federation.privacy.masks import fingerprint_of
from fedmm.federation.server import round_context
from fedmm.method import BaseMethod, Tensors
from fedmm.method.tensors import read_from
from fedmm.runs.opening import digest_tensors
from fedmm.runtimes import vetting
from fedmm.sites.class_lines import carried_over
from fedmm.sites.contributions import About, Contribution, files_session
from fedmm.sites.plan import Plan, differences
from fedmm.utils.errors import Damaged, UserError, first_few


@dataclass(frozen=True)
class Arrivals:
    files: Sequence[tuple[Path, About]]
    plan: Plan
    terms: Mapping[str, Any]
    method: BaseMethod
    _contents: dict[str, Path] = field(default_factory=dict)  # the digests of the sums that have been read

    @property
    def is_masked(self) -> bool:
        return any(about.session for _, about in self.files)

    @cached_property
    def sites(self) -> list[str]:
        """As the plan names them, or else after their files."""
        names = {key: name for name, key in self.plan.public_keys.items()}
        short = [names.get(about.public_key or "", path.stem) for path, about in self.files]
        return short if len(set(short)) == len(short) else [str(path) for path, _ in self.files]

    def check(self) -> None:
        """All that can be told without reading the sums."""
        first_with: dict[str, Path] = {}
        for path, about in self.files:
            if other := about.other_plan(self.terms, self.method):
                raise UserError(
                    f"{path} was made for another plan or encoder: {other}. Ask the site for a new file."
                )
            if path.stat().st_size > self._most_bytes:
                raise Damaged(f"{path} is too large for a file of this plan. Ask the site for a new one.")
            identities = {each for each in (about.site, about.public_key, *about.releases) if each}
            if shared := identities & first_with.keys():
                raise UserError(
                    f"{path} and {first_with[shared.pop()]} are from the same site, whose rows would count "
                    "twice. Give only its latest file."
                )
            first_with |= dict.fromkeys(identities, path)
        if self.is_masked:
            self._check_masks()

    def _check_masks(self) -> None:
        session = files_session(self.plan, self.terms)
        masked = [(path, about) for path, about in self.files if about.session]
        for path, about in masked:
            if about.session != session.hex():
                cause = differences(self.terms, about.terms) or "its plan lists other keys under `sites`"
                raise UserError(
                    f"{path} was masked for another plan: {cause}. Its site must run fedmm contribute again "
                    f"with this one, whose fingerprint is {fingerprint_of(session)}."
                )
        arrived = {about.public_key for _, about in masked}
        if missing := [name for name, key in self.plan.public_keys.items() if key not in arrived]:
            raise UserError(
                f"The masked file of {first_few(missing, 10)} is missing. Masks cancel only in the total of "
                "every listed site, so nothing can be combined until it comes."
            )

    @cached_property
    def _model(self) -> Tensors:
        return read_from(self.method, self.method.trained())

    @cached_property
    def _most_bytes(self) -> int:
        return vetting.most_bytes(self.method, self._model) + len(str(self.terms).encode("unicode_escape"))

    def update(self, number: int) -> Update:
        """Read from its file only now, so that one at a time is in memory."""
        (path, about), config, method = self.files[number], self.plan.config, self.method
        context = replace(round_context(1, 1, config.optim, config.seed), client=number)
        file = Contribution.read(path)
        if file.about != about:
            raise UserError(f"{path} has changed since it was first read. Run the command again.")
        if about.session:
            update = Update(number, about.rows, {}, sums=file.sums)
            flaw = vetting.flaw_of_masked(
                update, number, masking_for(config, method).length(self._model, context)
            )
        else:
            sums = method.migrated_sums(file.sums) if about.is_migrated else file.sums
            sums = carried_over(sums, method, about.terms["classes"], self.plan.class_names)
            update = Update(number, about.rows, {}, sums=sums)
            flaw = vetting.flaw_of_update(update, method, self._model, context, config.privacy.is_local)
            update = replace(update, sums=with_zeros(sums, method.sum_shapes(self._model, context)))
        if flaw:
            raise Damaged(f"{path} {flaw}. Ask the site for a new file.")
        content = digest_tensors(update.sums)
        if content in self._contents:
            raise UserError(f"{path} repeats {self._contents[content]}, so its rows would count twice.")
        self._contents[content] = path
        return update
