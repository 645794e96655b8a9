"""A temporary folder for keys and mail, which goes even if the command is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Only its owner can enter it, and its path tells nothing."""
    with _unwinding_on_signals(), TemporaryDirectory(prefix="fedmm-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these end Python at once, and no `finally` runs. A caller's own handler, or nohup, stays."""
    taken: list[int] = []
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        endings = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
        taken = [each for each in endings if signal.getsignal(each) == signal.SIG_DFL]

    def unwind(number: int, _: object) -> None:
        for each in taken:
            signal.signal(each, signal.SIG_IGN)  # a second one would cut the cleaning short
        raise SystemExit(128 + number)

    for each in taken:
        signal.signal(each, unwind)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


def kill_descendants(process: int) -> None:
    """NVFlare gives each job a process group of its own, from which it could go on writing to the folder."""
    import psutil  # type: ignore[import-untyped]

    with suppress(psutil.Error):
        for descendant in psutil.Process(process).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
