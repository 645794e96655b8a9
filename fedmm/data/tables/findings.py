"""All that is wrong with a table, gathered so that it can be mended in one go."""

from collections import defaultdict
from pathlib import Path

from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few

LISTED = 10


class Findings:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._errors: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._notices: dict[tuple[str, str], list[str]] = defaultdict(list)

    def error(self, line: int, cause: str, remedy: str, value: str = "") -> None:
        self._errors[cause, remedy].append(_place(line, value))

    def notice(self, line: int, cause: str, outcome: str, value: str = "") -> None:
        self._notices[cause, outcome].append(_place(line, value))

    def settle(self) -> None:
        """Tell the notices, and stop if there is an error."""
        for notice in _describe(self._notices):
            say(f"{self.path.name}: {notice}")
        if self._errors:
            raise UserError(
                f"{self.path} cannot be used:" + "".join(f"\n  {each}" for each in _describe(self._errors))
            )


def _place(line: int, value: str) -> str:
    return f"{line} ({value if len(value) <= 80 else '...' + value[-77:]})" if value else str(line)


def _describe(found: dict[tuple[str, str], list[str]]) -> list[str]:
    return [
        f"{cause} in row{'s' * (len(places) > 1)} {first_few(places, LISTED)}. {ending}"
        for (cause, ending), places in found.items()
    ]
