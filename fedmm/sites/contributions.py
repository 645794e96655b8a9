"""The one file that a site sends in a federation by files, and the plans that such a file can serve."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from fedmm import registry
from fedmm.federation.privacy.masks import session_of
from fedmm.method import BaseMethod, Tensors
from fedmm.runs.migrations import migrate_contribution
from fedmm.runs.opening import digest_tensors
from fedmm.sites.class_lines import can_carry_over
from fedmm.sites.plan import Plan, differences, is_under
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.errors import Damaged, UserError, first_few
from fedmm.utils.hashing import digest
from fedmm.utils.storage import read_tensors, write_tensors

KIND = "contribution"
CLASSES = ("classes", "data.class_names")


class About(BaseModel):
    """What a file says besides its sums.

    Attributes:
        terms: The plan's.
        rows: How many were summed; 1 if that is withheld.
        site: Its identity, from the site's ledger. Files of format 1 have none.
        releases: The ledger's entries that the sums are made of.
        public_key: The site's, if it gave its key.
        session: If the sums are masked, what their masks derive from.
    """

    terms: dict[str, Any]
    rows: int
    site: str | None = None
    releases: list[str] = []
    public_key: str | None = None
    session: str | None = None

    @property
    def is_migrated(self) -> bool:
        return self.site is None

    def other_plan(self, terms: Mapping[str, Any], method: BaseMethod) -> str:
        """How these terms differ from the file's. They may list further classes, or another order."""
        then, now = self.terms.get("classes"), terms["classes"]
        idle = (*CLASSES, "privacy.edition", *(one_exchange_keys(method) if self.is_migrated else ()))
        rest = {key: value for key, value in terms.items() if not is_under(key, idle)}
        if not isinstance(then, list) or not all(isinstance(name, str) for name in then):
            return "it lists no classes"
        if not can_carry_over(method, then, now):
            return f"its classes are {first_few(then)}"
        return differences(rest, self.terms)


@dataclass(frozen=True)
class Contribution:
    about: About
    sums: Tensors

    @classmethod
    def read(cls, path: Path, check: bool = True) -> "Contribution":
        """Without the `check`, the sums are only mapped from the file, and cost neither time nor memory."""
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give the files that fedmm contribute wrote.")
        try:
            sums, record = read_tensors(path, check, migrate_contribution)
            about = About.model_validate(record)
            digested = (record["digested_terms"], about.rows) if about.is_migrated else (about.model_dump(),)
            if record["kind"] == KIND and not (check and record["digest"] != _digest(sums, *digested)):
                return cls(about, sums)
        except (SafetensorError, KeyError, ValidationError):
            pass
        raise Damaged(f"{path} is damaged, or is not from fedmm contribute. Ask the site to send it again.")

    def write(self, path: Path, mode: int) -> None:
        about = self.about.model_dump()
        write_tensors(path, self.sums, {"kind": KIND, **about, "digest": _digest(self.sums, about)}, mode)


def _digest(sums: Tensors, *about: object) -> str:
    return digest(digest_tensors(sums), *about)


def files_session(plan: Plan, terms: Mapping[str, Any]) -> bytes:
    return session_of(digest("by files", terms), list(plan.public_keys.values()))


def one_exchange_keys(method: BaseMethod) -> list[str]:
    """The settings that `in_one_exchange` may change."""
    return [f"method.{key}" for key in registry.find("method", method.options.name).in_one_exchange]


def in_one_exchange(plan: Plan) -> Plan:
    """A file is one message, so options that were left at their defaults are set to need no second one."""
    method = plan.config.method
    for key, value in registry.find("method", method.name).in_one_exchange.items():
        default = type(method).model_fields[key].default
        if getattr(method, key) == default and default != value:
            if not plan.config.privacy.is_on:  # with noise there is never a second exchange
                say(f"A file is one message, so method.{key} is {value}.")
            plan = plan.changed({"method": {key: value}})
    return plan


def method_for_files(plan: Plan, task: Task) -> BaseMethod:
    method = plan.method(task)
    if method.takes_steps or method.exchanges > 1 or method.plan_rounds(2) > 1 or not method.trained():
        raise UserError(
            f"{plan.config.method.name} cannot be fitted from one file a site. "
            "Set method=gaussian, or use fedmm invite."
        )
    return method
