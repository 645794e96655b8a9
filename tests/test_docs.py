"""The manual is true: its commands run, its links lead somewhere, and its reference is the code's."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path

import pytest
import settings_reference
import typer
from consortium import command
from lab import REPOSITORY

import fedmm
from fedmm import registry
from fedmm.assembly import dataset as preparation
from fedmm.commands import sample
from fedmm.config import files as config_files
from fedmm.config.schema import overlay
from fedmm.data.sources.base import Source
from fedmm.data.sources.demo import Demo
from fedmm.sites import coordinator, join
from fedmm.suites import runner

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.S)


def commands(page):
    lines = "".join(blocks(page, "sh|bash")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def test_the_reference_is_current():
    assert settings_reference.PAGE.read_text() == settings_reference.page(), (
        "python docs/settings_reference.py"
    )


def test_the_manual_names_every_method_and_public_name():
    for page, names in (
        ("methods", registry.PARTS["method"].keys()),
        ("extending", fedmm.__all__),
    ):
        text = (REPOSITORY / "docs" / f"{page}.md").read_text()
        assert [name for name in names if f"`{name}`" not in text] == []
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.fixture
def workplace(lab, monkeypatch, no_pages, no_figures):
    """A user's folder, in which settings are read as typed, and then models and named datasets are shrunk."""
    folder, tiny, validate = lab.folder, lab.tiny, config_files.validate
    shutil.copytree(REPOSITORY / "examples", folder, dirs_exist_ok=True)
    monkeypatch.setattr(sample, "ROWS_OF_A_SHAPE", 12)
    sample.sample(folder / "shapes")
    _, *lines = (folder / "shapes/shapes.csv").read_text().splitlines()
    cases = [
        f"{line},{line.partition(',')[0]},well,{20 + n},{'FM'[n // 2 % 2]}".replace(
            "images/", "shapes/images/"
        )
        for n, line in enumerate(lines)
    ]
    (folder / "cases.csv").write_text("\n".join(["front,history,label,client,side,findings,age,sex", *cases]))
    for page in PAGES:  # a block that begins with a file's name is that file
        for block in blocks(page, "yaml|python"):
            if named := re.match(r"# (\w+\.(yaml|py))\n", block):
                (folder / named[1]).write_text(block)

    def shrunk(settings, *schema):
        typed = validate(settings, *schema)
        if schema or "shapes/models" in str(typed.encoders.image):  # a rehearsal runs just as it is
            return typed
        models = {"image": tiny["vit"], "text": tiny["bert"], "vilt": tiny["vilt"], "clip": tiny["clip"]}
        generators = {
            "diffusion": {"model": tiny["sd"], "steps": 1, "size": 16},
            "blip": {"vqa_model": tiny["vqa"], "caption_model": None},
            "search": {"pool": "demo-shapes"},
        }
        completion = {
            each: generators.get(getattr(typed.completion, each).name, {}) for each in ("image", "text")
        }
        small = {
            "cache_dir": str(folder / "cache"),
            "encoders": models,
            "completion": completion
            | {"agreement": {"model": typed.completion.agreement.model and tiny["clip"]}},
            "federation": {"rounds": 1, "local_epochs": 1},
        }
        if typed.partition.name == "dirichlet":  # the stand-ins have few classes to skew
            small["partition"] = {"alpha": 10, "min_rows": 1}
        return validate(overlay(typed.as_json(), small))

    def stand_in(source, *rest):
        if source.options.name not in ("table", "folder", "demo"):
            classes = 2 if source.options.name == "hateful_memes" else None
            share = source.options.val_fraction
            table = Demo(Demo.Options(name="demo", rows_per_class=24 if classes or share else 12)).load()
            if source.options.name == "office31":
                table = table.remove_columns("domain").add_column("domain", list("abc") * (len(table) // 3))
            source.load = lambda: table
            source.options = Source.Options(
                name="demo", shots=source.options.shots, classes=classes, val_fraction=share
            )
        return load_splits(source, *rest)

    def few_runs(words):
        suite = load_suite(words)
        return replace(suite, cells=suite.cells[:: len(suite.cells) // 3]) if len(suite.cells) > 12 else suite

    load_splits, load_suite = preparation.load_splits, runner.load_suite
    monkeypatch.setattr(config_files, "validate", shrunk)
    monkeypatch.setattr(preparation, "load_splits", stand_in)
    monkeypatch.setattr(runner, "load_suite", few_runs)
    # These wait for each other, so here they only read what they are given. test_nvflare.py runs them.
    monkeypatch.setattr(coordinator, "listening", stopped)
    monkeypatch.setattr(join, "dialling", stopped)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(folder)


def stopped(*_):
    raise typer.Exit


def fedmm_words(words):
    """What a launch passes to fedmm, once Accelerate has accepted its own flags."""
    from accelerate.commands.launch import launch_command_parser

    if words[0] == "fedmm":
        return words[1:]
    launch = launch_command_parser().parse_args(words[words.index("launch") + 1 :])
    assert (bool(launch.module), launch.training_script) in ((True, "fedmm"), (False, "fedmm/train.py"))
    return [*([] if launch.module else ["train"]), *launch.training_script_args]


@pytest.mark.soak
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, workplace, own_ledger):
    text = page.read_text()
    if "runs/shapes" in text and "fedmm train shapes/shapes.csv\n" not in text:  # it follows the tutorial
        command("train", "shapes/shapes.csv")
    with ExitStack() as background:
        for words in commands(page):
            run_line(words, background, own_ledger)
    for code in blocks(page, "python"):
        exec(code, {})


def run_line(words, background, ledger):
    match words:
        case ["make", target]:
            assert f"\n{target}:" in (REPOSITORY / "Makefile").read_text()
        case ["pip", "install", "-r", file]:
            assert all(version(line.partition(">")[0]) for line in Path(file).read_text().split())
        case ["python", "serve.py", folder, _, "&"]:
            service = subprocess.Popen(
                [sys.executable, "serve.py", folder, "0"], stdout=subprocess.PIPE, text=True
            )
            background.enter_context(service)
            background.callback(service.kill)
            Path("address").write_text(service.stdout.readline().split("//")[1].partition("/")[0])
        case ["curl", address, "--json", body]:
            connection = HTTPConnection(Path("address").read_text(), timeout=60)
            connection.request("POST", "/" + address.partition("/")[2], body)
            assert {"labels", "unfamiliar"} <= json.load(connection.getresponse()).keys()
        case ["python", script, *_]:
            compile((REPOSITORY / script).read_text(), script, "exec")
        case _:
            typed = fedmm_words([re.sub(r"\$[A-Z_]+", "data", word) for word in words])
            output = command(*typed, input="y\n")
            if typed[0] == "keygen":  # its owner pastes the last line into the plan
                blank, plan = f"PUBLIC_KEY_OF_{Path(typed[-1]).stem.upper()}", Path("plan.yaml")
                plan.write_text(plan.read_text().replace(blank, output.splitlines()[-1]))
            if typed[0] == "invite":  # a network is another way, and not a further release
                shutil.rmtree(ledger)
