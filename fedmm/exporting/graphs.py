"""A function of tensors as an ONNX file."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fedmm.utils.errors import UserError


class _Wrapped(nn.Module):
    def __init__(self, function: Callable[..., Any], owners: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.owners = function, nn.ModuleList(owners)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


@torch.no_grad()
def write_graph(
    path: Path,
    function: Callable[..., Any],
    owners: Sequence[nn.Module],
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    has_any_length: bool = False,
) -> None:
    """The weights go beside it, in a file that ONNX Runtime can map into memory.

    Args:
        path: Where it goes.
        function: It is given one row.
        owners: The modules whose weights it reads.
        examples: Its arguments, by the names that they will have.
        outputs: The names of what it returns.
        has_any_length: Whether the second dimension of its only argument may vary.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # Products through oneDNN have no counterpart in ONNX.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        function(*examples.values())  # so that whatever it keeps from its first call is a real tensor
        try:
            program = torch.onnx.export(
                _Wrapped(function, owners).eval(),
                tuple(examples.values()),
                input_names=list(examples),
                output_names=list(outputs),
                dynamic_shapes=(({1: torch.export.Dim.DYNAMIC},),) if has_any_length else None,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise UserError(f"torch cannot write {path.name} in ONNX: {cause}") from error
    assert program is not None
    for graph in program.model.graphs():
        graph.metadata_props.clear()
        for node in graph:
            node.metadata_props.clear()  # it holds the paths of this machine's files
    program.save(path, external_data=True)
