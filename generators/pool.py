"""The unlabelled pictures that `search` chooses from."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from fedmm.data.images.checking import flaws_of
from fedmm.data.rows import Picture
from fedmm.data.sources.folders import pictures_under
from fedmm.utils import limits
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few


def pictures_in(folders: Sequence[Path], setting: str) -> list[Picture]:
    """Each content once, in the order of their digests, so that files' names make no difference."""
    files: list[Path] = []
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Set {setting} to a folder of unlabelled pictures.")
        files += [folder / name for name in islice(pictures_under(folder), limits.POOL + 1)]
        if len(files) > limits.POOL:
            raise UserError(f"{setting} has over {limits.POOL:,} pictures. Give it a part of them.")
    pictures = [Picture.from_file(file) for file in files]
    flaws = flaws_of(pictures, with_looks=False)
    if bad := sum(map(bool, flaws)):  # they are not named, as this may go into a run's log
        say(f"{bad:,} file(s) of the pool do not open, and are passed over.")
    by_digest = {
        each.digest: each for each, flaw in zip(pictures[::-1], flaws[::-1], strict=True) if not flaw
    }
    if not by_digest:
        raise UserError(
            f"{first_few(map(str, folders))} has no picture. Set {setting} to a folder with some."
        )
    return [by_digest[key] for key in sorted(by_digest)]
