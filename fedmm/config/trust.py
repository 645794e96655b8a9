"""A run or a plan may come from anyone, so the code that it names is imported only on the user's word."""

import re
import site
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path

from fedmm import registry
from fedmm.evaluation.metric_entries import Entry, MetricEntry
from fedmm.utils.errors import UserError

Trust = Callable[[str], bool]  # given a `module:Class`, or a metric's name


def any_code(path: str) -> bool:
    return True


def no_code(path: str) -> bool:
    return False


def imported_code(path: str) -> bool:
    """A Python program vouches for the classes that it has imported itself."""
    module, _, name = path.partition(":")
    return module in sys.modules and name in vars(sys.modules[module])


def users_own_code(run: Path) -> Trust:
    """Modules in a folder that the user has put on Python's path.

    Those in the run's folder or the working directory may have been sent with it. Python's own and the
    installed ones are no plug-ins, and some of them do things when they are imported.
    """
    sent, installed = (
        run.resolve(),
        [Path(each).resolve() for each in (sys.prefix, sys.base_prefix, site.getuserbase())],
    )

    def is_own(place: Path) -> bool:
        if place.parent == Path.cwd().resolve() or sent.is_relative_to(place):
            return False
        return not any(place.is_relative_to(folder) for folder in (sent, *installed))

    def is_trusted(path: str) -> bool:
        top = path.partition(":")[0].partition(".")[0]
        if top == "__main__":  # the user's own script, which is running
            return True
        spec = find_spec(top) if top.isidentifier() else None  # this imports nothing
        if spec is None or top in sys.stdlib_module_names:
            return False
        return all(
            is_own(Path(each).resolve()) for each in spec.submodule_search_locations or [spec.origin or "."]
        )

    return is_trusted


def importing_only(trust: Trust, origin: object, typed: Sequence[str] = ()) -> AbstractContextManager[None]:
    """Inside the block, settings may name built-in parts, installed entry points, and what is trusted.

    Args:
        trust: Whether a `module:Class` may be imported.
        origin: The file that the settings come from, for the message.
        typed: The user's own overrides. What they name is trusted.
    """
    own = {word for override in typed for word in re.findall(r"[\w.]+:\w+", override)}

    def check(path: str) -> None:
        if path not in own and not trust(path):
            raise UserError(
                f"{origin} names the Python class {path}, and importing that would run its code. "
                "If you trust where it came from, add --trust-code, or trust_code=True in Python."
            )

    return registry.checking_imports(check)


def require_trusted_metrics(entries: Sequence[Entry], trust: Trust, origin: object) -> None:
    """Only the `evaluate` library's own metrics are loaded unasked."""
    for entry in map(MetricEntry.of, entries):
        if entry.is_foreign_code and not trust(entry.name):
            raise UserError(
                f"{origin} names the metric {entry.name}, and loading that would run its code. If you trust "
                "where it came from, add --trust-code, or trust_code=True in Python. Or give other `metrics`."
            )
