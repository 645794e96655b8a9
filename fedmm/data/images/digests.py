"""The digests of a dataset's files, each worked out once for as long as the file is untouched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedmm.data.images.depth import is_deep_file
from fedmm.utils.files import state_of
from fedmm.utils.hashing import digest_bytes

STRETCHED = "-stretched"
_KNOWN: list[dict[str, str]] = []  # while a dataset loads: digests by their file's state


@contextmanager
def noted_in(known: dict[str, str]) -> Iterator[None]:
    _KNOWN.append(known)
    try:
        yield
    finally:
        _KNOWN.pop()


def content_digest(content: bytes) -> str:
    """A deep image's is marked, so that nothing is reused that was made from it before it was stretched."""
    return digest_bytes(content) + STRETCHED * is_deep_file(content)


def file_digest(path: str, read: Callable[[], bytes]) -> str:
    if not (books := _KNOWN[-1:]) or not (state := state_of(path)):
        return content_digest(read())
    known = books[0]
    if state not in known:
        known[state] = content_digest(read())
    return known[state]
