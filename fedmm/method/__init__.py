"""The contracts that methods fulfil. The engine may ask a method's kind, but never which method it is."""

from fedmm.method.base import BaseMethod, FixedHead, SentSums
from fedmm.method.closed_form import NOISE_VARIANCE, PREVIEW, ClosedFormMethod
from fedmm.method.feature_model import ByInput, FeatureModel
from fedmm.method.gradient import Losses, Method, TrainedBy, modality_shares
from fedmm.method.work import LocalWork, RoundContext, Shapes, Tensors

__all__ = [
    "NOISE_VARIANCE",
    "PREVIEW",
    "BaseMethod",
    "ByInput",
    "ClosedFormMethod",
    "FeatureModel",
    "FixedHead",
    "LocalWork",
    "Losses",
    "Method",
    "RoundContext",
    "SentSums",
    "Shapes",
    "Tensors",
    "TrainedBy",
    "modality_shares",
]
