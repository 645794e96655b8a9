"""Meters: time, operations, memory, and the machine's rate of matrix products."""

import cProfile
import io
import pstats
import resource
import sys
import time
from collections.abc import Callable
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

# Attention is left out: torch counts it on a GPU only, and much of ours is masked.
PRODUCTS = ("aten.mm", "aten.addmm", "aten.bmm", "aten.baddbmm", "aten.convolution")


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def operations(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return sum(
        count for op, count in counter.get_flop_counts()["Global"].items() if str(op).startswith(PRODUCTS)
    )


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second on square matrices: the median of a few tries, at the better of two sizes."""
    rates = []
    for side, tries in ((4096, 20), (8192, 20)) if device.type == "cuda" else ((1024, 60), (2048, 10)):
        left, product = torch.randn(2, side, side, device=device, dtype=dtype)
        took = [seconds(lambda: torch.mm(left, left, out=product)) for _ in range(tries)]  # noqa: B023
        rates.append(2 * side**3 / median(took))
    return max(rates)


def peak_bytes(device: torch.device) -> int:
    """Of a GPU's tensors, or else of the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def profile(work: Callable[[], object]) -> str:
    with torch.profiler.profile() as profiler:
        seconds(work)
    order = "self_device_time_total" if torch.cuda.is_available() else "self_cpu_time_total"
    return profiler.key_averages().table(sort_by=order, row_limit=12)


def python_profile(work: Callable[[], object]) -> str:
    """For work that is bound by the interpreter: our own functions, with all that they call."""
    with cProfile.Profile() as profiler:
        work()
    pstats.Stats(profiler, stream=(text := io.StringIO())).sort_stats("cumtime").print_stats("fedmm", 16)
    return text.getvalue()
