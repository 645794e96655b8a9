"""The one rule for overwriting: a command replaces only its own earlier output of the same job.

It holds a lock while it writes, so that no other command can pass the same check meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fedmm.utils.errors import UserError


@dataclass(frozen=True)
class Output:
    """A file or a folder that a command is to write.

    Attributes:
        path: Where it goes.
        option: How the user chooses another place, such as `--out`.
        objection: Asked if anything is in the way. It gives None if that is the same job's earlier output,
            and otherwise what is there, as the rest of a sentence that begins with the path.
        contents: For a folder, the names that the command writes in it. Any others are left alone.
    """

    path: Path
    option: str
    objection: Callable[[], str | None]
    contents: Sequence[str] = ()

    def in_the_way(self) -> list[str]:
        if self.contents:
            return [name for name in self.contents if (self.path / name).exists()]
        return [self.path.name] if self.path.exists() and self.path.stat().st_size else []

    def require_free(self) -> None:
        if self.contents and self.path.is_file():
            raise UserError(f"{self.option} is {self.path}, which is a file. Choose a folder.")
        if not self.contents and self.path.is_dir():
            raise UserError(f"{self.option} is {self.path}, which is a folder. Choose a file.")
        reason = self.objection() if self.in_the_way() else None
        if reason:
            summary, newline, details = reason.partition("\n")
            raise UserError(f"{self.path} {summary}. Choose another {self.option}.{newline}{details}")

    @contextmanager
    def claimed(self, wait: bool = False) -> Iterator[None]:
        """The sole right to write it. With `wait`, it queues behind another command."""
        self.require_free()
        file = self.path / ".lock" if self.contents else self.path.with_name(f".{self.path.name}.lock")
        lock = FileLock(file)
        try:
            lock.acquire(blocking=wait)
        except Timeout:
            raise UserError(
                f"Another command is writing to {self.path}. Wait, or choose another {self.option}."
            ) from None
        try:
            self.require_free()
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release
                file.unlink()
            lock.release()
