import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from lab import REPOSITORY, StoredRun, run

INSTALLED = ("fedmm", "baselines", "generators", "configs")
FOR_TESTS = ("tests", "benchmarks", "docs", "examples", ".ci")
FILES = (
    "pyproject.toml",
    "MANIFEST.in",
    "Makefile",
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    ".gitattributes",
    ".gitignore",
)


def files_in(folder, *inner):
    found = (path for each in inner for path in (folder / each).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in found}


def build(kind, folder):
    built = run([sys.executable, "-m", "build", f"--{kind}", "--no-isolation"], cwd=folder)
    assert built.returncode == 0, built.stderr
    return next(folder.glob("dist/*"))


def install(package, site):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    installed = run([*pip, "--no-compile", "--target", str(site), str(package)])
    assert installed.returncode == 0, installed.stderr


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """With no symbolic link, as on Windows or from an archive."""

    def leave_out(folder, names):
        return [name for name in names if name == "__pycache__" or Path(folder, name).is_symlink()]

    checkout = tmp_path_factory.mktemp("checkout")
    for folder in (*INSTALLED, *FOR_TESTS):
        shutil.copytree(REPOSITORY / folder, checkout / folder, ignore=leave_out)
    for file in FILES:
        shutil.copy(REPOSITORY / file, checkout)
    return checkout


@pytest.fixture(scope="module")
def sdist(checkout, tmp_path_factory):
    """Unpacked, once it has been found whole."""
    expected = files_in(checkout, *INSTALLED, *FOR_TESTS) | set(FILES)
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", checkout)) as archive:
        archive.extractall(folder, filter="data")
    (unpacked,) = folder.iterdir()
    assert expected - files_in(unpacked, ".") == set()
    return unpacked


@pytest.fixture(scope="module")
def site(checkout, sdist, tmp_path_factory):
    """Where the sdist's wheel is installed, once it has been found whole."""
    site = tmp_path_factory.mktemp("site")
    expected = {f"fedmm/{name.removeprefix('fedmm/')}" for name in files_in(checkout, *INSTALLED)}
    with zipfile.ZipFile(file := build("wheel", sdist)) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    install(file, site)
    where = run(
        [sys.executable, "-c", "import fedmm; print(fedmm.__file__)"], site.parent, PYTHONPATH=str(site)
    )
    assert where.stdout.startswith(str(site))
    return site


@pytest.mark.soak
def test_the_sdist_runs_its_own_tests_on_its_own_code(sdist):
    own_code = f"from fedmm import baselines; assert baselines.__file__.startswith({str(sdist)!r})"
    (sdist / "tests/test_where.py").write_text(f"def test_it(): {own_code}")
    chosen = "test_where or links_lead or test_release_1 and predict"  # all are collected, and a few run
    tested = run([sys.executable, "-m", "pytest", "-q", "-k", chosen], sdist)
    assert tested.returncode == 0, tested.stdout


@pytest.mark.soak
def test_a_plug_in_may_be_named_like_a_package_beside_the_launch_script(tmp_path):
    (tmp_path / "data.py").write_text("raise SystemExit('my own data.py')")
    launched = run([sys.executable, str(REPOSITORY / "fedmm/train.py"), "data.name=data:Mine"], tmp_path)
    assert "my own data.py" in launched.stderr


@pytest.mark.soak
def test_the_wheel_trains_outside_the_checkout(lab, tmp_path, site):
    models = [f"encoders.image={lab.tiny['vit']}", f"encoders.text={lab.tiny['bert']}"]
    models.append(f"encoders.clip={lab.tiny['clip']}")
    small = [f"completion.text.vqa_model={lab.tiny['vqa']}", "federation.rounds=1", "cache_dir=cache"]
    demo = run(
        [sys.executable, str(site / "fedmm/train.py"), *models, *small], cwd=tmp_path, PYTHONPATH=str(site)
    )
    assert demo.returncode == 0, demo.stderr
    assert "on demo (synthetic)" in demo.stdout
    assert StoredRun(tmp_path / "runs/demo").completion["generators"] == {
        "image": "search",
        "text": "blip",
    }
    where = run(
        [sys.executable, "-c", "import fedmm.baselines as b; print(b.__file__)"],
        tmp_path,
        PYTHONPATH=str(site),
    )
    assert where.stdout.startswith(str(site))


@pytest.mark.soak
def test_the_examples_work_outside_the_checkout_against_the_wheel(lab, tmp_path, site):
    examples = shutil.copytree(REPOSITORY / "examples", tmp_path / "mine")
    fedmm, gaps = [sys.executable, str(site / "bin/fedmm")], "missing={ratio: 0.5, image_share: 0}"

    def train(method, generator, folder, path):
        words = lab.words(
            gaps, f"method={method}", f"completion.text={generator}", output=folder.name + "-run"
        )
        trained = run([*fedmm, "train", *words], folder, PYTHONPATH=path)
        assert trained.returncode == 0, trained.stderr
        return StoredRun(lab.folder / f"{folder.name}-run")

    by_path = train("gated_fusion:GatedFusion", "main_colour:MainColour", examples, str(site))
    assert by_path.completion["generated"]["text"] == 12 and by_path.weights["gate"].all()
    contract = run([sys.executable, "-m", "pytest", "-q"], examples, PYTHONPATH=str(site))
    assert "20 passed" in contract.stdout and contract.returncode == 0, contract.stdout

    install(examples, tmp_path / "extra")
    path = os.pathsep.join([str(site), str(tmp_path / "extra")])
    assert "from fedmm-examples" in run([*fedmm, "list"], tmp_path, PYTHONPATH=path).stdout
    by_name = train("gated_fusion", "main_colour", tmp_path, path)
    torch.testing.assert_close(by_name.weights, by_path.weights, rtol=0, atol=0)
