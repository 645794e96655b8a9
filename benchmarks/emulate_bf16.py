"""Run a fedmm command with bf16's rounding at fp32's speed, on a CPU that has no bf16. It is for scores.

python benchmarks/emulate_bf16.py train flip precision=bf16 ...

Hardware multiplies bf16 values exactly, adds the products in fp32 and rounds the sum. So does this.
"""

import runpy
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu
PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, ATTENTION}
PRODUCTS.add(aten._scaled_dot_product_flash_attention_for_cpu_backward)


class Widened(TorchDispatchMode):
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function.overloadpacket not in PRODUCTS or tree_leaves(args)[0].dtype != torch.bfloat16:
            return function(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs))
        output = function(*args, **kwargs)
        if function.overloadpacket is ATTENTION:  # its second output is always fp32
            return output[0].bfloat16(), output[1]
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, output)


if __name__ == "__main__":
    with Widened():
        runpy.run_module("fedmm", run_name="__main__")
