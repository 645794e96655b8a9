"""A GPU needs no compiler."""

from types import SimpleNamespace

import pytest
import torch

from fedmm.utils.devices import use_built_in_kernels
from fedmm.utils.processes import Processes


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="this torch compiles no kernels")
def test_a_cuda_process_compiles_no_kernels(monkeypatch):
    triton = torch.backends.python_native.triton
    monkeypatch.setattr(triton, "enabled", True)
    state = SimpleNamespace(num_processes=1, process_index=0, device=torch.device("cuda", 0))
    monkeypatch.setattr("fedmm.utils.processes.PartialState", lambda *_, **__: state)
    Processes()
    assert not triton.enabled


def test_an_older_torch_has_nothing_to_turn_off(monkeypatch):
    monkeypatch.setattr(torch, "backends", SimpleNamespace())
    use_built_in_kernels()
