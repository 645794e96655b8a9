"""All that is wrong with a table, gathered so that it can be mended in one go."""

from collections import Counter, defaultdict
from pathlib import Path

from fedmm.utils.console import say
from fedmm.utils.errors import UserError

LISTED = 10
Place = int | str  # a row's number, or its id in a hub dataset


class _Tally:
    """The first places of each cause, and a count of them all."""

    def __init__(self) -> None:
        self.places: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.counts: Counter[tuple[str, str]] = Counter()
        self.last: dict[tuple[str, str], tuple[Place, str]] = {}

    def add(self, place: Place, cause: str, ending: str, value: str) -> None:
        if self.last.get((cause, ending)) == (place, value):  # another cell of the same row
            return
        self.last[cause, ending] = place, value
        self.counts[cause, ending] += 1
        if len(places := self.places[cause, ending]) < LISTED:
            shown = value if len(value) <= 80 else f"...{value[-77:]}"
            places.append(f"{place} ({shown})" if value else str(place))

    def lines(self) -> list[str]:
        lines = []
        for (cause, ending), count in self.counts.items():
            rest = f" and {count - LISTED} more" if count > LISTED else ""
            lines.append(
                f"{cause} in row{'s' * (count > 1)} {', '.join(self.places[cause, ending])}{rest}. {ending}"
            )
        return lines


class Findings:
    def __init__(self, path: Path) -> None:
        self.path, self._errors, self._notices = path, _Tally(), _Tally()

    def error(self, place: Place, cause: str, remedy: str, value: str = "") -> None:
        self._errors.add(place, cause, remedy, value)

    def notice(self, place: Place, cause: str, outcome: str, value: str = "") -> None:
        self._notices.add(place, cause, outcome, value)

    def settle(self) -> None:
        """Tell the notices, and stop if there is an error."""
        for notice in self._notices.lines():
            say(f"{self.path.name}: {notice}")
        self._notices = _Tally()
        if errors := self._errors.lines():
            raise UserError(f"{self.path} cannot be used:" + "".join(f"\n  {each}" for each in errors))
