import shutil
import sys
import zipfile
from importlib.metadata import packages_distributions

from lab import REPOSITORY, Run, run

FOLDERS = ("fedmm", "baselines", "generators", "configs")


def test_no_module_beside_the_launch_script_hides_a_library():
    beside = {
        path.name.removesuffix(".py")
        for path in (REPOSITORY / "fedmm").iterdir()
        if not path.name.startswith("__")
    }
    assert not beside & (sys.stdlib_module_names | packages_distributions().keys())


def test_the_wheel_is_whole_and_trains_outside_the_checkout(lab, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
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
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)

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
