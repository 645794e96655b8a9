import os
import shutil
import sys
import zipfile
from importlib.metadata import packages_distributions

import pytest
import torch
from lab import REPOSITORY, Run, run

FOLDERS = ("fedmm", "baselines", "generators", "configs")


def test_no_module_beside_the_launch_script_hides_a_library():
    beside = {
        path.name.removesuffix(".py")
        for path in (REPOSITORY / "fedmm").iterdir()
        if not path.name.startswith("__")
    }
    assert not beside & (sys.stdlib_module_names | packages_distributions().keys())


def install(package, site):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    installed = run([*pip, "--no-compile", "--target", str(site), str(package)])
    assert installed.returncode == 0, installed.stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Where the wheel is installed, once it has been found whole."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in FOLDERS:
        shutil.copytree(
            REPOSITORY / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, source)
    expected = {
        path.relative_to(source).as_posix()
        if folder == "fedmm"
        else f"fedmm/{path.relative_to(source).as_posix()}"
        for folder in FOLDERS
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    built = run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(file := next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    install(file, site)
    where = run(
        [sys.executable, "-c", "import fedmm; print(fedmm.__file__)"], site.parent, PYTHONPATH=str(site)
    )
    assert where.stdout.startswith(str(site))
    return site


@pytest.mark.soak
def test_the_wheel_trains_outside_the_checkout(lab, tmp_path, site):
    models = [f"encoders.image={lab.tiny['vit']}", f"encoders.text={lab.tiny['bert']}"]
    small = [f"completion.text.vqa_model={lab.tiny['vqa']}", "federation.rounds=1", "cache_dir=cache"]
    demo = run(
        [sys.executable, str(site / "fedmm/train.py"), *models, *small], cwd=tmp_path, PYTHONPATH=str(site)
    )
    assert demo.returncode == 0, demo.stderr
    assert "on demo (synthetic)" in demo.stdout
    assert Run(tmp_path / "runs/demo").completion["generators"] == {"image": "retrieval", "text": "blip"}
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
        return Run(lab.folder / f"{folder.name}-run")

    by_path = train("gated_fusion:GatedFusion", "main_colour:MainColour", examples, str(site))
    assert by_path.completion["generated"]["text"] == 12 and by_path.weights["gate"].all()
    contract = run([sys.executable, "-m", "pytest", "-q"], examples, PYTHONPATH=str(site))
    assert "18 passed" in contract.stdout and contract.returncode == 0, contract.stdout

    install(examples, tmp_path / "extra")
    path = os.pathsep.join([str(site), str(tmp_path / "extra")])
    assert "from fedmm-examples" in run([*fedmm, "list"], tmp_path, PYTHONPATH=path).stdout
    by_name = train("gated_fusion", "main_colour", tmp_path, path)
    torch.testing.assert_close(by_name.weights, by_path.weights, rtol=0, atol=0)
