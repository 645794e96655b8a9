import gc
import os
import tempfile
import uuid
from functools import cache
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    os.environ["FEDMM_HOME"] = tempfile.mkdtemp(prefix="fedmm-home-")  # for fixtures that outlive a test
    gc.disable()  # it nearly doubles the time of the imports, so it runs between tests instead
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # or a GPU's convolutions round too coarsely for the oracles
    # The hub's client reads this when it is imported, so nothing above may import it.
    if config.option.markexpr != "real_weights":
        os.environ["HF_HUB_OFFLINE"] = "1"
        os.environ["OMP_NUM_THREADS"] = "1"  # tiny models lose more to threads than they gain
        os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # and so does loading them


def pytest_runtest_setup(item):
    import torch

    gc.collect()
    gc.freeze()  # or every freed model would walk all the libraries imported so far
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def shapes_drawn_once():
    from fedmm.data.sources import demo

    demo.example_of = cache(demo.example_of)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tiny_models import TinyModels

    return TinyModels(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def sample_data():
    folder = os.environ.get("FEDMM_SAMPLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FEDMM_SAMPLE_DATA does not name a folder with cub200/ and flowers102/")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def own_ledger(monkeypatch, tmp_path_factory):
    """No test reads or writes the ledger of whoever runs it."""
    home = tmp_path_factory.getbasetemp() / "homes" / uuid.uuid4().hex
    monkeypatch.setenv("FEDMM_HOME", str(home))
    return home / "ledger"


@pytest.fixture
def lab(tiny, tmp_path):
    from lab import Lab

    return Lab(tiny, tmp_path)


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing the plots takes longer than a tiny run; test_report.py covers them."""
    monkeypatch.setattr("fedmm.experiment.render_page", lambda *_: "")
    monkeypatch.setattr("fedmm.experiment.render_examples", lambda *_: None)


@pytest.fixture
def no_figures(monkeypatch):
    """Likewise for a suite's; test_suite_reports.py covers them."""
    monkeypatch.setattr("fedmm.reporting.suites.report.figures", lambda _: ())


@pytest.fixture
def colour_clip(monkeypatch, tiny):
    """The tiny CLIP's folder, with towers that really are paired: both say which colour they see."""
    from colour_towers import encode_images, encode_texts

    monkeypatch.setattr("fedmm.encoders.clip.paired.PairedImages.encode", encode_images)
    monkeypatch.setattr("fedmm.encoders.clip.paired.PairedTexts.encode", encode_texts)
    return tiny["clip"]
