"""Federated learning on image-text data with missing modalities.

These names, and `fedmm.testing.MethodContract`, are the public API. All other modules are internal.
"""

from typing import TYPE_CHECKING, Any

from fedmm import registry
from fedmm.utils.errors import UserError as UserError

if TYPE_CHECKING:
    from fedmm.api import Prediction as Prediction
    from fedmm.api import Run as Run
    from fedmm.api import load as load
    from fedmm.api import run as run
    from fedmm.baselines.prompts.promptfl import PromptFL as PromptFL
    from fedmm.compat.generators import Generator as Generator
    from fedmm.completion.generator import Fill as Fill
    from fedmm.completion.generator import Gap as Gap
    from fedmm.completion.generator import Job as Job
    from fedmm.data.rows import Picture as Picture
    from fedmm.data.sources.base import Source as Source
    from fedmm.data.sources.base import make_table as make_table
    from fedmm.encoders.inputs import Batch as Batch
    from fedmm.federation.aggregators.base import Aggregator as Aggregator
    from fedmm.federation.aggregators.base import FedAvg as FedAvg
    from fedmm.federation.aggregators.base import Server as Server
    from fedmm.federation.aggregators.base import Update as Update
    from fedmm.federation.state import State as State
    from fedmm.method import Method as Method
    from fedmm.method import Task as Task

# Each is imported at its first use, since `fedmm --help` must not wait for torch.
_HOMES = {
    ".api": ("run", "load", "Run", "Prediction"),
    ".utils.errors": ("UserError",),
    ".method": ("Method", "Task"),
    ".encoders.inputs": ("Batch",),
    ".baselines.prompts.promptfl": ("PromptFL",),
    ".compat.generators": ("Generator",),
    ".completion.generator": ("Gap", "Job", "Fill"),
    ".federation.aggregators.base": ("Aggregator", "FedAvg", "Update", "Server"),
    ".federation.state": ("State",),
    ".data.sources.base": ("Source", "make_table"),
    ".data.rows": ("Picture",),
}
__all__ = [name for names in _HOMES.values() for name in names]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return registry.load(f"{home}:{name}")
    raise AttributeError(f"module 'fedmm' has no attribute '{name}'")
