"""What a site may still release of its table under a plan, going by its ledger.

Releases that add up to one message form a series. They are of different rows, so each row's noise is drawn
once and then sent again as it is. Any other release of a row takes from what epsilon leaves for this one.
"""

import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fedmm.data.rows import Row
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.method import BaseMethod, Tensors
from fedmm.runs.ledger import Entry, Ledger, Release, marks_of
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
    def site(self) -> str:
        """That of the earlier table which this one continues. Otherwise it is new."""
        shared, released = Counter[str](), Counter[str]()
        for release in self.ledger.releases:
            shared[release.entry.site] += release.count_own(self.rows)
            released[release.entry.site] += release.entry.rows
        if self.public_key and self.public_key in shared:
            return self.public_key
        for site, count in shared.most_common(1):
            if count and 2 * count >= min(len(self.rows), released[site]):
                return site
        return self.public_key or uuid.uuid4().hex

    @property
    def is_masked(self) -> bool:
        return self.terms[MASKED_AMONG] is not None

    @cached_property
    def series(self) -> list[Release]:
        """What this site has released under these terms, oldest first."""
        own = [each for each in self.ledger.releases if each.entry.site == self.site]
        alike = [each for each in own if not self._other_terms(each.entry)]
        return sorted(alike, key=lambda each: (each.entry.edition, each.entry.date, each.entry.id))

    def _other_terms(self, entry: Entry) -> str:
        if not can_carry_over(self.method, entry.classes, self.plan.class_names):
            return f"its classes were {first_few(entry.classes)}"
        if entry.terms[MASKED_AMONG] != self.terms[MASKED_AMONG]:
            return "other sites shared its noise, or none did"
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
        for entry in (each.entry for each in self._others if each.entry.site == self.site):
            key = digest(entry.terms)
            dearest[key] = max(dearest.get(key, 0), entry.cost or 0)
        return replace(self.whole, spent=sum(dearest.values()))

    @cached_property
    def _unreleased(self) -> list[Row]:
        return _without_those(self.rows, [_is_in(row, self.series) for row in self.rows])

    @cached_property
    def new_rows(self) -> list[Row]:
        """Those to release now. Without noise, a message is always of the whole table."""
        if not self.guarantee:
            return list(self.rows)
        allowed = self.guarantee.spent * (1 + 1e-9)
        costs = [
            sum(each.entry.cost or 0 for each in self._others if each.covers(row)) for row in self._unreleased
        ]
        return _without_those(self._unreleased, [cost > allowed for cost in costs])

    @property
    def rows_allowed(self) -> list[Row]:
        """Those that this series has paid for, or is about to."""
        new = {row.id for row in self.new_rows}
        return [row for row in self.rows if row.id in new or _is_in(row, self.series)]

    @cached_property
    def _content(self) -> str:
        names = self.plan.class_names
        return digest(sorted(digest(sorted(marks_of([row])), _labels(row, names)) for row in self.rows))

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
                raise UserError(
                    f"Nothing was sent. This site has masked other rows for edition {last.edition} of the "
                    "plan, and two such messages would give their difference away. Set privacy.edition to "
                    f"{last.edition + 1} in the plan, and have every site send again."
                )
        if not self.guarantee or not self.is_due:
            return
        is_spent = self.guarantee.spent > (1 - LEAST_LEFT) * self.guarantee.budget
        if is_spent or not (self.new_rows or self.series):
            earlier = max(self._others, key=lambda each: sum(map(each.covers, self.rows))).entry
            raise UserError(
                f"Nothing was sent. Rows of this table were released on {earlier.date}, and another release "
                f"would take them past epsilon {self.guarantee.settings.epsilon:g}. That one cannot be used "
                f"again: {self._other_terms(earlier) or 'it was of another table'}. Go back to its plan, or "
                "raise privacy.epsilon, which then covers both. If it never left this machine, delete "
                f"{self.ledger.path_of(earlier)}."
            )

    def notes(self) -> list[str]:
        """For the site's own eyes."""
        if not self.guarantee:
            return []
        lines, earlier = [], sum(each.entry.rows for each in self.series)
        if self.series:
            new = (
                f"Only {len(self.new_rows):,} new row(s) get"
                if self.is_due
                else "No row is new, so none gets"
            )
            lines.append(
                f"{earlier:,} row(s) were released before, and go as they went then, even if they have since "
                f"been changed or removed. {new} new noise."
            )
        sent = sum(any(each.count_own([row]) for each in self.series) for row in self.rows)
        if spent := len(self.rows) - sent - len(self.new_rows):
            lines.append(f"{spent:,} row(s) are left out, since their epsilon, or their group's, is spent.")
        if self.guarantee.spent and self.is_due:
            share = self.guarantee.spent / self.guarantee.budget
            lines.append(f"Earlier releases took {share:.0%} of the budget, so this one has more noise.")
        exact = [each for each in self.ledger.releases if each.entry.cost is None]
        if told := sum(_is_in(row, exact) for row in self.rows):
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
            for release in releases:
                sent_to = release.entry.federations
                if federation and federation not in sent_to:
                    sent_to.append(federation)
                elif release.entry.id in known:
                    continue
                is_needed_again = self.guarantee or self.is_masked
                self.ledger.add(release if is_needed_again else replace(release, sums={}))
        return releases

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
        )
        return Release(entry, marks_of(self.new_rows), sums)

    def _require_unchanged(self) -> None:
        seen = {each.entry.id for each in self.ledger.releases}
        for release in Ledger().releases if len(self.ledger.paths()) > len(seen) else ():
            is_new = release.entry.id not in seen and (self.guarantee or self.is_masked)
            if is_new and (release.entry.site == self.site or any(map(release.covers, self.new_rows))):
                raise UserError("Another command has released these rows meanwhile. Run this one again.")

    def total_of(self, releases: Sequence[Release]) -> Tensors:
        total: Tensors = {}
        for each in releases:
            own = carried_over(each.sums, self.method, each.entry.classes, self.plan.class_names)
            total = {name: total.get(name, 0) + value for name, value in own.items()}
        return total


def _is_in(row: Row, releases: Sequence[Release]) -> bool:
    return any(each.covers(row) for each in releases)


def _without_those(rows: Sequence[Row], is_out: Sequence[bool]) -> list[Row]:
    """A group goes or stays as a whole."""
    groups = {row.group for row, out in zip(rows, is_out, strict=True) if out and row.group}
    return [row for row, out in zip(rows, is_out, strict=True) if not out and row.group not in groups]


def _labels(row: Row, class_names: Sequence[str]) -> list[str]:
    return sorted(class_names[label] for label in row.all_labels)
