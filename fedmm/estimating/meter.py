"""Measuring the time and the memory that a piece of work takes."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median_low

import torch

from fedmm.estimating.costs import Memory
from fedmm.utils.devices import is_accelerator

Clock = Callable[[], float]
MOST_REPEATS = 3
ENOUGH_SECONDS = 1.0


class Meter:
    def __init__(self, device: torch.device, clock: Clock) -> None:
        self.device, self.clock = device, clock

    def once(self, work: Callable[[], object]) -> float:
        started = self._now()
        work()
        return self._now() - started

    def typical(self, work: Callable[[], object]) -> float:
        """The seconds that `work` takes. It is repeated only if it is quick."""
        if is_accelerator(self.device):
            work()  # a GPU chooses its kernels anew for each shape
        times = [self.once(work)]
        while len(times) < MOST_REPEATS and sum(times) < ENOUGH_SECONDS:
            times.append(self.once(work))
        return median_low(times)

    def _now(self) -> float:
        if is_accelerator(self.device):  # its work may only have been queued
            torch.get_device_module(self.device).synchronize()
        return self.clock()

    def reset_peak(self) -> None:
        """Only Linux can do so for the host. Elsewhere its peak is the highest since the command began."""
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5", encoding="ascii")

    def peak(self) -> Memory:
        gpu = torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else 0
        return Memory(_host_peak(), gpu)

    def capacity(self) -> Memory:
        gpu = torch.cuda.mem_get_info(self.device)[1] if self.device.type == "cuda" else 0
        if sys.platform == "win32":
            return Memory(0, gpu)
        return Memory(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), gpu)


def _host_peak() -> int:
    with suppress(OSError):
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        if found:
            return 1024 * int(found[1])
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
