"""Every registered method goes through the contract suite, by its line in the registry."""

import pytest

from fedmm import registry
from fedmm.testing import MethodContract

OPTIONS = {
    "mmfed": {"width": 16},  # narrower, for speed
    "kgcoop": {"anchor_weight": 0.5},  # a random CLIP's hand-written prompts are wrong, so they pull less
    "bpl": {"samples": 2},
}
# Options that take another path through a method.
VARIANTS = (
    {"name": "toys:Linear", "private_bias": True},
    {"name": "toys:NearestMean"},
    {"name": "lora", "backbone": "vilt"},
    {"name": "missing_prompts", "kind": "attention"},
    {"name": "missing_prompts", "backbone": "clip"},
    {"name": "fedprime", "backbone": "clip"},
    {"name": "bpl", "samples": 2, "conditional": True},
    "gated_fusion:GatedFusion",  # the example
)
OURS = [name for name, (home, _) in registry.PARTS["method"].items() if home.startswith(".")]


class TestEveryMethod(MethodContract):
    methods = (*({"name": name, **OPTIONS.get(name, {})} for name in OURS), *VARIANTS)

    @pytest.mark.soak
    def test_it_learns_several_labels_a_row_or_says_that_it_cannot(self, specimen):
        super().test_it_learns_several_labels_a_row_or_says_that_it_cannot(specimen)

    @pytest.mark.soak
    def test_two_processes_equal_one(self, specimen, bench):
        super().test_two_processes_equal_one(specimen, bench)
