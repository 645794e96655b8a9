"""The one file that a site sends in a federation by files, and the plans that such a file can serve."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fedmm import registry
from fedmm.federation.messages import Update
from fedmm.method import BaseMethod, Tensors
from fedmm.runs.migrations import migrate_contribution
from fedmm.runs.opening import digest_tensors
from fedmm.sites.plan import Plan
from fedmm.task import Task
from fedmm.utils.console import say
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.hashing import digest
from fedmm.utils.storage import read_tensors, write_tensors

KIND = "contribution"


@dataclass(frozen=True)
class Contribution:
    terms: dict[str, Any]
    update: Update
    is_migrated: bool = False  # from format 1

    @classmethod
    def read(cls, path: Path) -> "Contribution":
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give the files that fedmm contribute wrote.")
        with suppress(SafetensorError, KeyError):
            sums, about = read_tensors(path, migrate=migrate_contribution)
            terms, rows = about["terms"], about["rows"]
            is_whole = about["digest"] == _digest(sums, about.get("digested_terms") or terms, rows)
            if about["kind"] == KIND and is_whole and isinstance(terms, dict) and isinstance(rows, int):
                return cls(terms, Update(0, rows, {}, sums=sums), "digested_terms" in about)
        raise Damaged(f"{path} is damaged, or is not from fedmm contribute. Ask the site to send it again.")

    def write(self, path: Path, mode: int) -> None:
        sums, rows = self.update.sums, self.update.rows
        about = {"kind": KIND, "terms": self.terms, "rows": rows, "digest": _digest(sums, self.terms, rows)}
        write_tensors(path, sums, about, mode)


def _digest(sums: Tensors, terms: dict[str, Any], rows: int) -> str:
    return digest(digest_tensors(sums), terms, rows)


def in_one_exchange(plan: Plan) -> Plan:
    """A file is one message, so options that were left at their defaults are set to need no second one."""
    method = plan.config.method
    for key, value in registry.find("method", method.name).in_one_exchange.items():
        default = type(method).model_fields[key].default
        if getattr(method, key) == default and default != value:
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
