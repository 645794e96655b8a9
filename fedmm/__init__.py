"""Federated learning on image-text data with missing modalities."""

from typing import TYPE_CHECKING, Any

from fedmm.errors import UserError

if TYPE_CHECKING:
    from fedmm.api import Prediction, Run, load, run

__all__ = ["Prediction", "Run", "UserError", "load", "run"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fedmm' has no attribute '{name}'")
    from fedmm import api  # it imports torch, which `fedmm --help` must not wait for

    return getattr(api, name)
