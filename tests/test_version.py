import shutil
import sys

from lab import REPOSITORY, run

from fedmm import __version__
from fedmm.version import build


def test_the_build_is_the_same_for_a_copy_and_changes_with_any_source_file(tmp_path):
    def build_of_the_copy():
        return run(
            [sys.executable, "-S", "-c", "from fedmm.version import build; print(build())"], tmp_path
        ).stdout.strip()

    # As it is installed, with these inside the package.
    inside = ("baselines", "generators", "configs")
    shutil.copytree(
        REPOSITORY / "fedmm", tmp_path / "fedmm", ignore=shutil.ignore_patterns(*inside, "__pycache__")
    )
    for name in inside:
        shutil.copytree(REPOSITORY / name, tmp_path / "fedmm" / name)
    assert build_of_the_copy() == build() and build().startswith(f"{__version__}+")
    with (tmp_path / "fedmm/baselines/multimodal/gaussian.py").open("a") as file:
        file.write("OVERLAP = 0.7\n")
    assert build_of_the_copy() not in ("", build())


def test_the_changelog_begins_with_this_version():
    assert (REPOSITORY / "CHANGELOG.md").read_text().split("## ")[1].startswith(f"{__version__}\n")
