"""Federated learning on image-text data with missing modalities.

These names, and `fedmm.testing.MethodContract`, are the public API. All other modules are internal.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedmm import registry
from fedmm.utils.errors import UserError as UserError
from fedmm.version import __version__ as __version__

if TYPE_CHECKING:
    from fedmm.api import Prediction as Prediction
    from fedmm.api import Run as Run
    from fedmm.api import load as load
    from fedmm.api import run as run
    from fedmm.baselines.prompts.promptfl import PromptFL as PromptFL
    from fedmm.completion.generator import Fill as Fill
    from fedmm.completion.generator import Gap as Gap
    from fedmm.completion.generator import Generator as Generator
    from fedmm.completion.generator import Job as Job
    from fedmm.data.dataset_table import make_table as make_table
    from fedmm.data.rows import Picture as Picture
    from fedmm.data.sources.base import Source as Source
    from fedmm.encoders.inputs import Batch as Batch
    from fedmm.federation.aggregators.base import Aggregator as Aggregator
    from fedmm.federation.aggregators.base import FedAvg as FedAvg
    from fedmm.federation.messages import Update as Update
    from fedmm.federation.server import Server as Server
    from fedmm.federation.state import State as State
    from fedmm.method import LocalWork as LocalWork
    from fedmm.method import Method as Method
    from fedmm.method import RoundContext as RoundContext
    from fedmm.task import Task as Task

# Each is imported at its first use, since `fedmm --help` must not wait for torch.
_HOMES = {
    ".api": ("run", "load", "Run", "Prediction"),
    ".utils.errors": ("UserError",),
    ".method": ("Method", "RoundContext", "LocalWork"),
    ".task": ("Task",),
    ".encoders.inputs": ("Batch",),
    ".baselines.prompts.promptfl": ("PromptFL",),
    ".completion.generator": ("Generator", "Gap", "Job", "Fill"),
    ".federation.aggregators.base": ("Aggregator", "FedAvg"),
    ".federation.server": ("Server",),
    ".federation.messages": ("Update",),
    ".federation.state": ("State",),
    ".data.sources.base": ("Source",),
    ".data.dataset_table": ("make_table",),
    ".data.rows": ("Picture",),
}
__all__ = [name for names in _HOMES.values() for name in names]

# In a clone, baselines/, generators/ and configs/ lie beside the package. They are installed inside it,
# since their bare names would collide with other packages.
if not Path(__file__).with_name("baselines").is_dir():
    __path__.append(str(Path(__file__).parent.parent))


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return registry.load(f"{home}:{name}")
    raise AttributeError(f"module 'fedmm' has no attribute '{name}'")
