"""Which shard of the feature cache holds which key. It can always be made again from the shards."""

import json
import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

from fedmm.utils.cache import CACHE_VERSION

TABLES = """
CREATE TABLE IF NOT EXISTS shards (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS places (key TEXT, shard TEXT, PRIMARY KEY (key, shard)) WITHOUT ROWID;
"""


def shards_with(
    keys: Collection[str],
    folder: Path,
    mode: int,
    present: set[str],
    keys_in: Callable[[str], Sequence[str] | None],
) -> list[str]:
    """Of the `present` shards. `keys_in` reads one that the index has not met, or gives None if it cannot."""
    file = folder / f"index-v{CACHE_VERSION}.sqlite"
    if not file.exists():
        with suppress(OSError):  # SQLite would let everyone read it
            file.touch(mode)
    try:
        return _search(file, keys, present, keys_in)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            with suppress(OSError):
                file.unlink()
        return _search(":memory:", keys, present, keys_in)  # as for a read-only cache


def _search(
    file: Path | str, keys: Collection[str], present: set[str], keys_in: Callable[[str], Sequence[str] | None]
) -> list[str]:
    with closing(sqlite3.connect(file, timeout=60)) as index:
        index.executescript(f"PRAGMA synchronous = OFF; {TABLES}")
        (known,) = index.execute("SELECT group_concat(name, ' ') FROM shards").fetchone()
        with index:
            for name in present.difference((known or "").split()):
                if (held := keys_in(name)) is not None:
                    index.executemany(
                        "INSERT OR IGNORE INTO places VALUES (?, ?)", [(key, name) for key in held]
                    )
                    index.execute("INSERT OR IGNORE INTO shards VALUES (?)", [name])
        query = "SELECT DISTINCT shard FROM places WHERE key IN (SELECT value FROM json_each(?))"
        return sorted(present.intersection(name for (name,) in index.execute(query, [json.dumps([*keys])])))
