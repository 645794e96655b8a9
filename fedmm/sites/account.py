"""What a site may still release of its table under a plan, going by its ledger.

Releases that add up to one message form a series. They are of different rows, so each row's noise is drawn
once and then sent again as it is. Any other release of a row takes from what epsilon leaves for this one.
"""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import torch

from fedmm.data.rows import Row
from fedmm.data.sources.declared_table import content_of
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.noise import Noise
from fedmm.method import NOISE_VARIANCE, PREVIEW, BaseMethod, Tensors
from fedmm.runs.ledger import Entry, Ledger, Release
from fedmm.runs.marks import Marks
from fedmm.sites.class_lines import can_carry_over, carried_over
from fedmm.sites.contributions import one_exchange_keys
from fedmm.sites.plan import Plan, differences, is_under
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest

MASKED_AMONG, RUN = "the sites that mask", "the run"  # two of a series' terms
LEAST_LEFT = 0.1  # of the budget: with less, a release would be of little use
SECTIONS = ("method", "encoders", "completion", "privacy")  # whose settings bear on what is released


def series_terms(terms: Mapping[str, Any], method: BaseMethod, masked_among: str | None) -> dict[str, Any]:
    """Of a plan's terms, those in which releases must agree to be added up.

    Shared noise is enough only in the total of those who share it, so `masked_among` names them.
    """
    idle = ["privacy.edition", *one_exchange_keys(method)]
    facts = {key: value for key, value in terms.items() if " " in key}
    settings = {key: value for key, value in terms.items() if is_under(key, SECTIONS) and key not in idle}
    return settings | facts | {MASKED_AMONG: masked_among}


def masks_used(edition: int) -> UserError:
    return UserError(
        f"Nothing was sent. This site has masked other rows for edition {edition} of the plan, and two such "
        f"messages would give their difference away. Set privacy.edition to {edition + 1} in the plan, and "
        "have every site send again."
    )


@dataclass(frozen=True)
class Account:
    """One table's, under one plan.

    Attributes:
        ledger: This machine's.
        plan: Which states the guarantee.
        method: Whose sums or weights are released.
        terms: From `series_terms`.
        rows: The table's training rows.
        whole: The guarantee as if nothing had been spent, or None for a plan without noise.
        public_key: The site's, if it has one.
    """

    ledger: Ledger
    plan: Plan
    method: BaseMethod
    terms: dict[str, Any]
    rows: Sequence[Row]
    whole: Guarantee | None
    public_key: str | None = None

    @classmethod
    def of(
        cls,
        plan: Plan,
        method: BaseMethod,
        terms: dict[str, Any],
        rows: Sequence[Row],
        guarantee: Guarantee | None,
        public_key: str | None = None,
    ) -> "Account":
        """It refuses what the ledger does not allow. Noise that the server adds is none to a site."""
        whole = guarantee if plan.config.privacy.is_local else None
        account = cls(Ledger(), plan, method, terms, rows, whole, public_key)
        account._require_allowed()
        return account

    @cached_property
    def _same_rows(self) -> dict[str, set[str]]:
        """For each release, the ids of the rows here that were in it."""
        return {each.entry.id: each.marks.same_rows(self.rows) for each in self.ledger.releases}

    def _covered_by(self, releases: Iterable[Release]) -> set[str]:
        """The ids of the rows that were in any of these, or whose group was."""
        parts = (self._same_rows[each.entry.id] | each.marks.same_groups(self.rows) for each in releases)
        return set().union(*parts)

    @cached_property
    def _continued(self) -> list[str]:
        """The identities of the earlier tables that this one shares most rows with, or takes in."""
        shared, released = defaultdict[str, set[str]](set), Counter[tuple[str, str]]()
        for entry in (each.entry for each in self.ledger.releases):
            shared[entry.site] |= self._same_rows[entry.id]
            released[entry.site, digest(entry.terms)] += entry.rows
        sizes = {site: max(n for (own, _), n in released.items() if own == site) for site in shared}
        return [
            site for site, ids in shared.items() if ids and 2 * len(ids) >= min(len(self.rows), sizes[site])
        ]

    @cached_property
    def site(self) -> str:
        """That of an earlier table which this one continues. Otherwise it is new."""
        earlier = [each.entry.site for each in self.series] or self._continued
        return min(earlier) if earlier else uuid.uuid4().hex

    @property
    def is_masked(self) -> bool:
        return self.terms[MASKED_AMONG] is not None

    @cached_property
    def series(self) -> list[Release]:
        """What this table, or this key, has released under these terms, oldest first."""
        own = [
            each
            for each in self.ledger.releases
            if each.entry.site in self._continued
            or (self.public_key and each.entry.public_key == self.public_key)
        ]
        alike = [each for each in own if not self._other_terms(each.entry)]
        return sorted(alike, key=lambda each: (each.entry.edition, each.entry.date, each.entry.id))

    def _other_terms(self, entry: Entry) -> str:
        if not can_carry_over(self.method, entry.classes, self.plan.class_names):
            return f"its classes were {first_few(entry.classes)}"
        if entry.terms[MASKED_AMONG] != self.terms[MASKED_AMONG]:
            return "it was masked among other sites" if entry.terms[MASKED_AMONG] else "it was not masked"
        if entry.terms.get(RUN) != self.terms.get(RUN):
            return "it was for another run"
        return differences(self.terms, entry.terms)

    @cached_property
    def _others(self) -> list[Release]:
        """The releases with noise that are not of this series."""
        own = {each.entry.id for each in self.series}
        return [each for each in self.ledger.releases if each.entry.id not in own and each.entry.cost]

    @cached_property
    def guarantee(self) -> Guarantee | None:
        """With what this site's other series have spent, which does not depend on any one row."""
        if not self.whole:
            return None
        dearest: dict[str, float] = {}
        for entry in (each.entry for each in self._others if each.entry.site in self._continued):
            key = digest(entry.terms)
            dearest[key] = max(dearest.get(key, 0), entry.cost or 0)
        return replace(self.whole, spent=sum(dearest.values()))

    @cached_property
    def _unreleased(self) -> list[Row]:
        return _without(self.rows, self._covered_by(self.series))

    @cached_property
    def new_rows(self) -> list[Row]:
        """Those to release now. Without noise, a message is always of the whole table."""
        if not self.guarantee:
            return list(self.rows)
        costs = defaultdict[str, float](float)
        for release in self._others:
            for row_id in self._covered_by([release]):
                costs[row_id] += release.entry.cost or 0
        allowed = self.guarantee.spent * (1 + 1e-9)
        return _without(self._unreleased, {row_id for row_id, cost in costs.items() if cost > allowed})

    @property
    def rows_allowed(self) -> list[Row]:
        """Those that this series has paid for, or is about to."""
        paid = {row.id for row in self.new_rows} | self._covered_by(self.series)
        return [row for row in self.rows if row.id in paid]

    @cached_property
    def _content(self) -> str:
        names = self.plan.class_names
        return digest(
            sorted(digest(content_of(row), row.all_texts, _labels(row, names)) for row in self.rows)
        )

    @property
    def is_due(self) -> bool:
        """Whether a new release is to be made.

        Under masks every site makes one for each edition, if need be of no rows. Otherwise one site's new
        rows would be the difference of two totals, with only its own part of the noise.
        """
        if not self.series:
            return True
        if self.is_masked:
            return self.plan.config.privacy.edition > self.series[-1].entry.edition
        return bool(self.new_rows)

    def _require_allowed(self) -> None:
        if self.is_masked and not self.is_due:
            last, edition = self.series[-1].entry, self.plan.config.privacy.edition
            has_changed = bool(self.new_rows) if self.guarantee else last.content != self._content
            if has_changed or edition < last.edition:
                raise masks_used(last.edition)
        if not self.guarantee or not self.is_due:
            return
        is_spent = self.guarantee.spent > (1 - LEAST_LEFT) * self.guarantee.budget
        if is_spent or not (self.new_rows or self.series):
            earlier = max(self._others, key=lambda each: len(self._covered_by([each]))).entry
            both = self.guarantee.epsilon_for(2 * max(self.guarantee.spent, earlier.cost or 0))
            raise UserError(
                f"Nothing was sent. Rows of this table were released on {earlier.date}, and another release "
                f"would take them past epsilon {self.guarantee.settings.epsilon:g}. That one cannot be used "
                f"again: {self._other_terms(earlier) or 'it was of another table'}. Go back to its plan, or "
                f"raise privacy.epsilon, which then covers both: {ceil(both)} leaves as much as was spent. "
                f"If that release never left this machine, delete {self.ledger.path_of(earlier)}."
            )

    def notes(self) -> list[str]:
        """For the site's own eyes."""
        if not self.guarantee:
            return []
        lines, earlier = [], sum(each.entry.rows for each in self.series)
        if self.series:
            count = len(self.new_rows)
            new = (
                f"Only {count:,} new row(s) are added, with noise of their own" if count else "No row is new"
            )
            lines.append(
                f"{earlier:,} row(s) were released before, and go as they went then, even if they have since "
                f"been changed or removed. {new}."
            )
        sent = set().union(*(self._same_rows[each.entry.id] for each in self.series))
        if spent := len(self.rows) - len(sent) - len(self.new_rows):
            lines.append(f"{spent:,} row(s) are left out, since their epsilon, or their group's, is spent.")
        if self.guarantee.spent and self.is_due:
            share = self.guarantee.spent / self.guarantee.budget
            lines.append(f"Earlier releases took {share:.0%} of the budget, so this one has more noise.")
        exact = [each for each in self.ledger.releases if each.entry.cost is None]
        if told := len(self._covered_by(exact)):
            lines.append(
                f"Warning: {told:,} of these rows were once released without noise. Whoever has that message "
                "knows more of them than any epsilon says."
            )
        return lines

    def record(self, sums: Tensors | None, federation: str | None = None) -> list[Release]:
        """Enter a release, before anything is sent. Returns those that the message is to be made of.

        Args:
            sums: Of the `new_rows`, if a release `is_due`; empty, if the message is not made of sums.
            federation: The id of the one over a network that it goes to.
        """
        releases = list(self.series) if self.guarantee or sums is None else []
        if sums is not None:
            releases.append(self._release_of(sums))
        elif not self.guarantee:
            releases = releases[-1:]
        with self.ledger.lock():
            self._require_unchanged()
            known = {each.entry.id for each in self.series}
            if self.guarantee and self.is_masked:
                known -= {
                    each.entry.id for each in releases if len(each.entry.classes) < len(self.plan.class_names)
                }
                releases = [self._with_new_classes(each) for each in releases]
            for release in releases:
                sent_to = release.entry.federations
                if federation and federation not in sent_to:
                    sent_to.append(federation)
                elif release.entry.id in known:
                    continue
                is_needed_again = self.guarantee or self.is_masked
                self.ledger.add(release if is_needed_again else replace(release, sums={}))
        return releases

    def _with_new_classes(self, release: Release) -> Release:
        """Another site's rows of a new class rely on this site's share of the noise, though it has none."""
        entry, names = release.entry, self.plan.class_names
        if len(entry.classes) == len(names):
            return release
        sums, deviation = dict(self.total_of([release])), release.sums[NOISE_VARIANCE].sqrt().item()
        ones = {name: torch.ones_like(value) for name, value in release.sums.items()}
        for name, is_old in carried_over(ones, self.method, entry.classes, names).items():
            if not name.startswith(PREVIEW):  # whose noise is not shared
                sums[name] = sums[name].where(is_old > 0, Noise().added_to(sums[name], deviation))
        return replace(release, entry=entry.model_copy(update={"classes": names}), sums=sums)

    def _release_of(self, sums: Tensors) -> Release:
        cost = self.guarantee.budget - self.guarantee.spent if self.guarantee else None
        if cost and self.plan.config.privacy.unit == "client":
            cost *= 4  # one row can turn a clipped update right round, which is twice its length
        same = [each.entry.id for each in self.series if each.entry.content == self._content]
        entry = Entry(
            id=same[0] if same and not (self.guarantee or self.is_masked) else uuid.uuid4().hex,
            site=self.site,
            date=time.strftime("%Y-%m-%d"),
            terms=self.terms,
            classes=self.plan.class_names,
            rows=len(self.new_rows),
            cost=cost,
            edition=self.plan.config.privacy.edition,
            content=self._content,
            public_key=self.public_key,
        )
        return Release(entry, Marks.of(self.new_rows, self.rows), sums)

    def _require_unchanged(self) -> None:
        seen = {each.entry.id for each in self.ledger.releases}
        for release in Ledger().releases if len(self.ledger.paths()) > len(seen) else ():
            is_new = release.entry.id not in seen and (self.guarantee or self.is_masked)
            if is_new and (release.entry.site == self.site or release.marks.covered(self.new_rows)):
                raise UserError("Another command has released these rows meanwhile. Run this one again.")

    def total_of(self, releases: Sequence[Release]) -> Tensors:
        total: Tensors = {}
        for each in releases:
            own = carried_over(each.sums, self.method, each.entry.classes, self.plan.class_names)
            total = {name: total.get(name, 0) + value for name, value in own.items()}
        return total


def _without(rows: Sequence[Row], ids: set[str]) -> list[Row]:
    """A group goes or stays as a whole."""
    groups = {row.group for row in rows if row.id in ids and row.group}
    return [row for row in rows if row.id not in ids and row.group not in groups]


def _labels(row: Row, class_names: Sequence[str]) -> list[str]:
    return sorted(class_names[label] for label in row.all_labels)
