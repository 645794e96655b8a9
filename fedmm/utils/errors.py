"""Mistakes that the user can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake that the user can mend. Its message names the cause and the remedy."""


class Damaged(UserError):
    """A stored file is not as it was written."""


class UnsuitableModel(UserError):
    pass


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The sentence that follows "unknown key" or "unknown name"."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    listing = f"Choose from: {', '.join(choices)}."
    return f"Did you mean '{nearest[0]}'? {listing}" if nearest else listing


def first_few(items: Iterable[object], count: int = 3) -> str:
    listed = [str(item) for item in items]
    rest = f" and {len(listed) - count} more" if len(listed) > count else ""
    return ", ".join(listed[:count]) + rest


class NoGuarantee(UserError):
    """The settings ask for a privacy guarantee that some other setting would void."""
