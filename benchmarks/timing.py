"""Meters: time, operations, memory, and the machine's rate of matrix products."""

import cProfile
import io
import pstats
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from math import prod
from statistics import median

import torch
from torch.utils.flop_counter import FlopCounterMode

from fedmm.utils.products import onednn_linear

# Attention is left out: torch counts it on a GPU only, and much of ours is masked.
PRODUCTS = ("aten.mm", "aten.addmm", "aten.bmm", "aten.baddbmm", "aten.convolution", "mkldnn.")
ONEDNN = (
    {torch.ops.mkldnn._linear_pointwise: lambda rows, weight, *_, **__: 2 * prod(rows) * weight[0]}
    if torch.backends.mkldnn.is_available()
    else {}
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def operations(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False, custom_mapping=ONEDNN) as counter:
        work()
    return sum(
        count for op, count in counter.get_flop_counts()["Global"].items() if str(op).startswith(PRODUCTS)
    )


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second on square matrices, by the quickest library at the better of two sizes."""
    rates = []
    for side, tries in ((4096, 20), (8192, 5)) if device.type == "cuda" else ((1024, 20), (2048, 4)):
        left, product = torch.randn(2, side, side, device=device, dtype=dtype)
        ways = [partial(torch.mm, left, left, out=product)]
        if device.type == "cpu" and dtype == torch.float32 and ONEDNN:  # in bf16 torch takes it anyway
            ways.append(partial(onednn_linear, left, left))
        rates += [2 * side**3 / median(seconds(way) for _ in range(tries)) for way in ways]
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
