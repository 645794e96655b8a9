"""From settings of format 1 to today's. They go on meaning what they meant, whatever the defaults are now.

The names of methods below are those that format 1 knew, so these tables never change.
"""

from collections.abc import Mapping
from typing import Any

from fedmm.config.schema import flatten, nested, overlay
from fedmm.utils.storage import FORMAT

SECTIONS = {"seed", "data", "missing", "completion", "partition", "federation", "scenario", "method", "optim"}
# What a key that a stored file lacks stood for. Those that are not listed still have the same default.
ABSENT = {"data.legacy": True, "calibrate": False, "missing.dropout": 0.0}
FORMER_OPTIONS: dict[str, dict[str, Any]] = {
    "fedmvp": {
        "method.common_width": 256,
        "method.latent_width": 512,
        "method.logit_scale": 1.0,
        "method.shortcut": 0.0,
        "method.summary_dropout": 0.0,
        "method.single_weight": 0.0,
        "optim.lr": 2e-4,
        "optim.batch_size": 64,
    },
    "gaussian": {"completion.stand_ins": False, "method.cuts": "half"},
    "linear": {"completion.stand_ins": False, "method.cuts": "half", "method.unfamiliar": False},
    "fedclip": {"method.logit_scale": 1.0},
    "bpl": {"method.noise_scale": 1.0},
    "plot": {"method.add_pooled": False},
    "fedotp": {"method.add_pooled": False},
}
PROMPT_METHODS = {
    *("zeroshot", "promptfl", "cocoop", "plot", "proda", "prograd", "promptsrc", "kgcoop", "fedotp"),
    *("lpt", "vpt", "vlpt", "fedtpg", "bpl", "maple", "fedpgp", "promptfolio"),
}
NEVER_READ_A_POOLER = {"gaussian", "linear", "pmcmfl", "missing_prompts", "fedprime", *PROMPT_METHODS}
ALWAYS_READ_A_POOLER = {
    *("fedmvp", "fedvit", "fedbert", "fedclip", "fedvilt", "mmfed"),
    *("prompt_tuning", "prefix_tuning", "lora"),
}
UNMOVED_BY_MODALITY = {
    "gaussian",
    "linear",
    "fedvit",
    "fedbert",
    "missing_prompts",
    "fedprime",
    *PROMPT_METHODS,
}


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What fedmm stored has every section. A file that the user wrote takes today's defaults."""
    migrated = {**settings, "format": FORMAT}
    if settings.keys() >= SECTIONS and "data.val_fraction" in dict(flatten(settings)):
        for key, value in changes_to(dict(flatten(settings))).items():
            migrated = overlay(migrated, nested(key, value))
    return migrated


def changes_to(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What to set in whole settings of format 1. Both go by dotted key."""
    return {key: value for key, value in former_defaults(stored).items() if stored.get(key) is None}


def former_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """For these settings' method, the defaults of format 1 that have changed since, in today's terms."""
    method = stored["method.name"]
    return {
        **ABSENT,
        **FORMER_OPTIONS.get(method, {}),
        **({"data.varied_texts": False} if stored["data.name"] == "demo" else {}),
        **({"completion.text.interview": "paper"} if stored.get("completion.text.name") == "blip" else {}),
        "privacy.unit": "row",  # even where there were groups
        # The terms that sites agreed on name no model, and must not gain one.
        **({"encoders.clip": "openai/clip-vit-base-patch16"} if "encoders.clip" in stored else {}),
        "encoders.pooling": _former_pooling(stored),
        "encoders.text_prefix": "",
        "encoders.reading": "drawn",
        **({"data.rules": 1} if stored["data.name"] in ("table", "folder", "domains", "hub") else {}),
        # It was on under dropout. Where it has no effect, today's default lets old and new runs be pooled.
        "federation.by_modality": method in UNMOVED_BY_MODALITY or bool(stored.get("missing.dropout")),
    }


def _former_pooling(stored: Mapping[str, Any]) -> str:
    method = stored["method.name"]
    generators = {stored.get("completion.image.name"), stored.get("completion.text.name")}
    may_read_tokens = not generators <= {"placeholder", "drop", "blip", "diffusion", "sd_turbo", "sdxl"}
    if method in NEVER_READ_A_POOLER and not may_read_tokens:
        return "own"
    return "pooler" if method in ALWAYS_READ_A_POOLER else "mixed"
