"""Who may read what holds rows, features or sums: only its owner, unless the user has chosen otherwise."""

import stat
from pathlib import Path

ORDINARY, OWNER_ONLY = 0o666, 0o600  # modes of a file, which the umask narrows


def private_mode(folder: Path) -> int:
    """The mode of a file in `folder` that holds rows or sums.

    Its group may use it only if the user has set the folder up for that group: by the setgid bit, or by
    opening it to the group and closing it to everyone else.
    """
    mode = folder.stat().st_mode if folder.is_dir() else 0
    is_for_a_group = mode & stat.S_ISGID or not mode & stat.S_IRWXO
    return OWNER_ONLY | (mode & 0o060 if is_for_a_group else 0)


def make_folder(path: Path, file_mode: int) -> None:
    """Make it and any missing parents, open to those who may read a file of that mode."""
    if not path.is_dir():
        if not path.parent.exists():
            make_folder(path.parent, file_mode)
        path.mkdir(file_mode | (file_mode & 0o444) >> 2, exist_ok=True)


def make_private_folder(path: Path) -> None:
    """One that is already there stays as the user made it. Its parents are ordinary folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    make_folder(path, private_mode(path.parent))
