"""How a process of ours gets its memory. A library leaves this to its host, so only commands call it."""

import ctypes
import gc
import os
import platform
from pathlib import Path

YOUNG_OBJECTS = 100_000  # by default, the collector goes through the libraries again and again as they load
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings
REUSED_BYTES = 2**28


def tune_allocation() -> None:
    """Large fresh tensors otherwise spend much of a step on page faults."""
    gc.set_threshold(YOUNG_OBJECTS)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads this when it starts
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each freed block of over 32 MB back to the system, which clears it again.
        set_option = ctypes.CDLL(None).mallopt
        if set_option(M_MMAP_THRESHOLD, REUSED_BYTES):  # older releases refuse so large a value
            set_option(M_TRIM_THRESHOLD, 2 * REUSED_BYTES)
