"""What differs between the CPU and an accelerator, whose queue of work must never be left to run dry."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    dtype = None if precision == "fp32" else DTYPES[precision]
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


@contextmanager
def tensor_cores(device: torch.device) -> Iterator[None]:
    """Let a CUDA device round the inputs of float32 products to TF32."""
    if device.type != "cuda":
        yield
        return
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


def use_built_in_kernels() -> None:
    """Newer torch compiles a few CUDA kernels at first use, which fails without a C compiler and Python.h."""
    triton = getattr(getattr(torch.backends, "python_native", None), "triton", None)
    if triton is not None and triton.enabled:
        triton.enabled = False


def has_fast_bf16(device: torch.device) -> bool:
    """As far as is known. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def send(values: Tensor, device: torch.device) -> Tensor:
    """A plain copy to a GPU would wait for all the work before it. One from pinned memory does not."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def memory_budget(device: torch.device, otherwise: int = 2**30) -> int:
    """The bytes that one use may take: a chunk's activations, or an input that is kept at hand."""
    return torch.cuda.mem_get_info(device)[1] // 8 if device.type == "cuda" else otherwise


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's allocator raises a plain RuntimeError."""
    signs = ("can't allocate memory", "not enough memory", "size calculation overflowed")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )
