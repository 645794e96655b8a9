"""A warm run's start is mostly imports, so it makes none that it has no use for."""

import sys

import pytest

from fedmm.testing.lab import run

SLOW_TO_IMPORT = {"sympy", "sklearn", "matplotlib", "torch._dynamo", "transformers.modeling_utils"}
TRAIN = """
import sys
from fedmm import experiment
from fedmm.config.files import load_config
from fedmm.testing.lab import without_pages

with without_pages():
    experiment.train(load_config(sys.argv[1:]))
print(*sys.modules)
"""


@pytest.mark.soak
def test_a_probe_on_a_warm_cache_imports_no_slow_library(lab, no_pages):
    lab.train("method=linear")
    done = run([sys.executable, "-c", TRAIN, *lab.words("method=linear", output="warm")])
    assert done.returncode == 0, done.stderr
    imported = set(done.stdout.splitlines()[-1].split())
    assert "torch" in imported
    assert not imported & SLOW_TO_IMPORT
