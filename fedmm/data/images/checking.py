"""Whether pictures open, and which of them look the same. Each is decoded once for this, ever."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from fedmm.data.images.decoding import decode
from fedmm.data.images.digests import noted_in
from fedmm.data.images.flaws import BadPicture
from fedmm.data.images.likeness import likeness_of_image
from fedmm.data.rows import Picture
from fedmm.utils.batching import chunks
from fedmm.utils.cache import CacheFolder
from fedmm.utils.console import progress
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import digest_bytes
from fedmm.utils.storage import read_json

LISTED = 100
WORTH_STORING = 200  # pictures
_LOOKS: dict[str, str] = {}  # for each file that opens, by its digest: a digest of its pixels
_LIKENESSES: dict[str, str] = {}  # and its likeness, in hexadecimal


def look_of(picture: Picture) -> str:
    """The same for a copy of the picture in another lossless format, or with other metadata."""
    if picture.digest not in _LOOKS:
        _look_at(picture)
    return _LOOKS[picture.digest]


def likeness_of(picture: Picture) -> bytes:
    """Near to that of a copy at another size or quality."""
    picture = picture.stretched(True)  # so that a ledger knows it again under other `data.rules`
    if picture.digest not in _LIKENESSES:
        _look_at(picture)
    return bytes.fromhex(_LIKENESSES[picture.digest])


def _look_at(picture: Picture) -> None:
    image = decode(picture.read(), stretches=picture.stretches)
    _LIKENESSES[picture.digest] = likeness_of_image(image).hex()
    _LOOKS[picture.digest] = digest_bytes(f"{image.size}".encode() + image.tobytes())


def flaws_of(pictures: Sequence[Picture], with_looks: bool = True) -> list[str | None]:
    """Each completes "The picture ...". It is quicker without looks, and then keeps nothing."""
    flaws: list[str | None] = []
    with (
        progress("Checking pictures", len(pictures), "picture", keep=False) as bar,
        ThreadPoolExecutor(4) as pool,
    ):
        for found in pool.map(
            lambda some: [_flaw_of(each, with_looks) for each in some], chunks(pictures, 32)
        ):
            flaws += found
            bar.update(len(found))
    return flaws


def _flaw_of(picture: Picture, with_look: bool) -> str | None:
    try:
        if with_look:
            likeness_of(picture)
        else:
            decode(picture.read(), only_to_check=True)
    except BadPicture as flaw:
        return str(flaw)
    except (FileNotFoundError, KeyError):
        return "does not exist"
    except OSError:
        return "cannot be read"
    return None


def require_readable(pictures: Sequence[Picture]) -> None:
    bad = [f"{each.name} {flaw}" for each, flaw in zip(pictures, flaws_of(pictures), strict=True) if flaw]
    if bad:
        listed = "\n  ".join(bad if len(bad) <= LISTED else [*bad[:LISTED], "..."])
        raise UserError(f"{len(bad):,} picture(s) cannot be used. Replace or remove them:\n  {listed}")


def forget_looks() -> None:
    _LOOKS.clear()
    _LIKENESSES.clear()


@contextmanager
def remembered_in(cache_dir: Path, dataset_key: str) -> Iterator[None]:
    """What is checked inside the block is neither hashed nor decoded again by a later command."""
    cache, stored = CacheFolder(cache_dir, "pictures"), {}
    file = cache.path / f"{dataset_key}.json"
    with suppress(OSError, UserError):
        stored = read_json(file, "looks")
    looks, likenesses, digests = (stored.get(key, {}) for key in ("looks", "likenesses", "files"))
    _LOOKS.update(looks)
    _LIKENESSES.update(likenesses)
    known, hashed = len(_LIKENESSES), len(digests)
    with noted_in(digests):
        yield
    new = dict([*_LIKENESSES.items()][known:])
    if max(len(new), len(digests) - hashed) >= WORTH_STORING:
        looks |= {key: _LOOKS[key] for key in new}
        with suppress(OSError):  # the cache may be read-only
            cache.write_json(file, {"looks": looks, "likenesses": likenesses | new, "files": digests})
