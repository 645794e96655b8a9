"""Output for people. Only the main process of a launch speaks."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any

from rich.console import Console, RenderableType

# What a terminal would obey, a plot choke on, or an encoder refuse.
UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_SHOWS_BARS = ContextVar("shows_bars", default=True)


def printable(text: str) -> str:
    """With control characters spelt out, as in \\x1b."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def is_speaker() -> bool:
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def speaking() -> Iterator[None]:
    """For a process that runs an experiment of its own, into a log of its own."""
    rank = os.environ.pop("RANK", None)
    try:
        yield
    finally:
        os.environ.update({} if rank is None else {"RANK": rank})


def say(message: RenderableType = "") -> None:
    if is_speaker():
        # Labels and captions are the user's text: brackets in them are not markup.
        console = Console(markup=False, highlight=False, emoji=False)
        console.print(
            printable(message) if isinstance(message, str) else message, soft_wrap=isinstance(message, str)
        )


def silenced() -> AbstractContextManager[io.StringIO]:
    """What is said inside the block is collected, and not shown."""
    return redirect_stdout(io.StringIO())


@contextmanager
def without_bars() -> Iterator[None]:
    """In this thread alone."""
    token = _SHOWS_BARS.set(False)
    try:
        yield
    finally:
        _SHOWS_BARS.reset(token)


def shows_bars() -> bool:
    return _SHOWS_BARS.get() and is_speaker()


def progress(title: str, total: int | None, unit: str, *, keep: bool = True) -> Any:
    """A bar to `update`. In a log file it is redrawn rarely, and a passing one only if it lasts."""
    from tqdm import tqdm

    pause = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        leave=keep,
        mininterval=pause,
        maxinterval=60,
        delay=0 if keep else pause,
        disable=not shows_bars() or total == 0,
    )
