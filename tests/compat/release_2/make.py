"""Makes `stored/`, with the second release (commit 8c42936) on the import path and never a later one.

PYTHONPATH=RELEASE python make.py RELEASE/tests/compat/release_1/stored/models

Run it in a copy of this folder at /fixtures, which the files name. The models are the first release's, and
are not stored twice. Pages and plots are left out for their size; nothing reads them again.

The private keys in `network/keys` and the `.noise-key` are throw-away test keys, which protect nothing.
"""

import csv
import json
import shutil
import sys
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from typer.testing import CliRunner

from fedmm.cli import app
from fedmm.runs import folder
from fedmm.runtimes.nvflare.mailbox import Mailbox
from fedmm.sites import coordinator, member
from fedmm.sites.envelopes import Envelope
from fedmm.testing.lab import Killed
from fedmm.utils import storage

HERE = Path(__file__).parent.resolve()
STORED = HERE / "stored"
MODELS, CACHE, TABLE = STORED / "models", STORED / "cache", STORED / "table"
MARKER = "zq7marker"
COLOURS = {"red": (190, 0, 0), "green": (0, 190, 0), "blue": (0, 0, 190)}
SITES = ("Alta", "Bergen", "Oslo")

SHARED = f"""\
cache_dir: {CACHE}
encoders: {{image: {MODELS}/vit, text: {MODELS}/bert, clip: {MODELS}/clip, grid: 1}}
trackers: []
"""
BASE = f"""{SHARED}\
data: {{name: table, root: {TABLE}/rows.csv}}
partition: column
federation: {{rounds: 4}}
speed: {{together: 1}}
"""
FEDMVP = f"{BASE}method: {{name: fedmvp, common_width: 4, latent_width: 8}}\n"  # the paper's take megabytes
PLAN = f"{SHARED}data: {{name: table, class_names: [blue, green, red]}}\n"
INDENTED = "".join(f"  {line}\n" for line in BASE.replace("rounds: 4", "rounds: 2").splitlines())
INPUTS = {
    "base.yaml": BASE,
    "fedmvp.yaml": FEDMVP,
    "fedmvp_short.yaml": f"{FEDMVP}short_run: true\n",
    "suite.yaml": f"output: {STORED}/suite\nbase:\n{INDENTED}"
    "grid: {method: [gaussian, linear], seed: [0, 1]}\n",
    "files/plain/plan.yaml": f"extends: table\n{PLAN}",
    "files/private/plan.yaml": f"extends: table\n{PLAN}privacy: {{epsilon: 8}}\n",
    "network/plan.yaml": f"{PLAN}method: fedotp\nscenario: personalised\nfederation: {{rounds: 3}}\n",
}

TINY = [f"encoders.image={MODELS}/vit", f"encoders.text={MODELS}/bert", f"cache_dir={CACHE}", "trackers=[]"]
FILE = STORED / "base.yaml"
# One site's rows, as the features of CLIP's patches are large.
FEW = [f"data.root={TABLE}/Alta.csv", "partition=iid", "federation.clients=2", "federation.rounds=2"]
RUNS = {
    "gaussian": [TABLE / "rows.csv", *TINY],
    "fedmvp": [STORED / "fedmvp.yaml"],
    "fedmvp_short": [STORED / "fedmvp_short.yaml"],
    "retrieval": [FILE, "method=gaussian", "completion.image=retrieval"],
    "fedmultimodal": [FILE, "method=fedmultimodal", "method.width=4", "federation.rounds=2"],
    "plot": [FILE, "method=plot", *FEW],
    "bpl": [FILE, "method=bpl", "method.samples=2", "federation.rounds=2"],
    "multi_label": [TABLE / "tags.csv", *TINY, "data.label_separator=;"],
    "private": [TABLE / "rows.csv", *TINY, "privacy.epsilon=8"],
}
PRIVATE_LINEAR = [FILE, "method=linear", "privacy.epsilon=8", "privacy.unit=client"]
COMMANDS = []


def make_tables():
    """Some rows have another colour's label, so that every model errs. The last row repeats the first."""
    TABLE.mkdir(parents=True)
    rng, names, rows = np.random.default_rng(0), list(COLOURS), []
    for n in range(36):
        colour, picture = names[n % 3], f"{MARKER}-{n}.png"
        pixels = (rng.integers(0, 60, (6, 6, 3)) + COLOURS[colour]).astype("uint8")
        if has_picture := n % 7 != 1:
            Image.fromarray(pixels).save(TABLE / picture)
        rows.append(
            {
                "image": picture * has_picture,
                "text": f"a {colour} {'shape ' * (n % 4)}{MARKER} {n}" * (n % 7 != 4),
                "label": names[(n + (n % 8 == 6)) % 3],
                "client": SITES[n // 3 % 3],
                "split": "train" if n < 18 else "validation" if n < 27 else "test",
            }
        )
    rows.append(rows[0] | {"split": "test"})
    write_table("rows.csv", rows)
    tagged = [row | {"label": row["label"] + ";large" * (n % 2)} for n, row in enumerate(rows)]
    write_table("tags.csv", tagged)
    for site in SITES[:2]:
        write_table(f"{site}.csv", [row for row in rows if row["client"] == site], "client")
    write_table(
        "Oslo.csv", [row for row in rows if row["client"] == "Oslo" and row["image"]], "client", "text"
    )


def write_table(name, rows, *hidden):
    columns = [column for column in rows[0] if column not in hidden]
    with (TABLE / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def command(item, *words, note=None):
    """`item` is what it makes, under `stored/`."""
    words = [str(word) for word in words]
    COMMANDS.append({"item": item, "words": words} | ({"note": note} if note else {}))
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def killed(item, *words, note):
    try:
        command(item, *words, note=note)
    except Killed:
        return
    raise AssertionError(f"{item} ran to its end")


def predict(run, table="rows.csv"):
    command(f"{run}.csv", "predict", STORED / run, TABLE / table, "--out", STORED / f"{run}.csv")


def interrupt(name, words, write, note):
    """Stop a run just before its n-th write of tensors: a checkpoint a round, and then the model."""
    writes = count(1)

    def counted(*arguments):
        if next(writes) == write:
            raise Killed
        storage.write_tensors(*arguments)

    with patch.object(folder, "write_tensors", counted):
        killed(item := f"unfinished/{name}", "train", *words, f"output={STORED / item}", note=note)


def make_runs():
    for name, words in RUNS.items():
        command(item := f"runs/{name}", "train", *words, f"output={STORED / item}")
        predict(item)

    midway = "Killed with round 3 of 4 logged, and round 2 in the checkpoint."
    interrupt("fedmvp", RUNS["fedmvp"], 3, midway)
    interrupt("fedmvp_short", RUNS["fedmvp_short"], 5, "Killed after the last round's checkpoint.")
    interrupt("private_linear", PRIVATE_LINEAR, 3, midway)
    resumed = shutil.copytree(STORED / "unfinished/private_linear", STORED / (item := "runs/private_linear"))
    command(
        item, "train", *PRIVATE_LINEAR, f"output={resumed}", note="Resumed a copy of its unfinished twin."
    )
    predict(item)


def make_files(place):
    plan, sent = STORED / place / "plan.yaml", [f"{place}/{site}.safetensors" for site in SITES]
    for site, item in zip(SITES, sent, strict=True):
        command(item, "contribute", plan, TABLE / f"{site}.csv", "--out", STORED / item)
    command(run := f"{place}/run", "combine", plan, *(STORED / each for each in sent), "--out", STORED / run)
    predict(run)


class Wires:
    """Stands in for NVFlare. The sites answer one at a time, and the reply that is `lost` ends in a kill."""

    def __init__(self, lost):
        self.lost, self.members, self.connected = lost, {}, {0, 1, 2}
        self.mailboxes = [Mailbox(Path(mkdtemp(dir=HERE / "scratch"))) for _ in SITES]

    def serve(self, own, _):
        self.members[own.invitation.site] = own

    def keep_up(self, awaited):
        for site in sorted(awaited)[:1]:
            tag, request = self.mailboxes[site].get("request")
            envelope = Envelope.from_bytes(request, torch.device("cpu"))
            reply = self.members[site].answer(envelope)
            if (SITES[site], envelope.broadcast.context.round) == self.lost:
                raise Killed
            self.mailboxes[site].put("reply", tag, reply)


def federate(place, lost=None):
    wires, keys = Wires(lost), STORED / "network/keys"
    with (
        patch.object(member, "dialling", lambda *_: nullcontext()),
        patch.object(member, "_serve", wires.serve),
        patch.object(coordinator, "listening", lambda *_: nullcontext(wires)),
    ):
        for site in SITES:
            own = [f"output={STORED / place / site}", f"cache_dir={CACHE}", "--yes"]
            command(f"{place}/{site}", "join", keys / f"{site}.invitation", TABLE / f"{site}.csv", *own)
        item = f"{place}/coordinator"
        words = ["coordinate", STORED / "network/plan.yaml", keys, f"output={STORED / item}"]
        if lost:
            killed(item, *words, note=f"Killed in round {lost[1]}, with {lost[0]}'s update on its way.")
        else:
            command(item, *words)


def make_network():
    options = ["--address", "127.0.0.1:18002", "--out", STORED / "network/keys"]
    command("network/keys", "invite", STORED / "network/plan.yaml", *SITES, *options)
    federate("network/finished")
    for site in SITES:
        predict(f"network/finished/{site}", f"{site}.csv")
    federate("network/unfinished", lost=("Bergen", 2))


def main():
    shutil.copytree(sys.argv[1], MODELS)
    (HERE / "scratch").mkdir()
    make_tables()
    for name, text in INPUTS.items():
        storage.write_text(STORED / name, text)

    make_runs()
    make_files("files/plain")
    make_files("files/private")
    make_network()
    command("suite", "compare", STORED / "suite.yaml")
    completed = f"output={STORED / 'completed'}"
    command("export", "complete", *RUNS["retrieval"], completed, "--export", STORED / "export")
    for item, words in {
        "evaluations/gaps": [STORED / "runs/gaussian", "missing.test_ratio=0.5"],
        "evaluations/table": [STORED / "files/plain/run", TABLE / "Bergen.csv"],
    }.items():
        command(item, "evaluate", *words, "--out", STORED / item)
    (STORED / "commands.json").write_text(json.dumps(COMMANDS, indent=2) + "\n")

    # cache/folders remembers files by their inodes, so it means nothing in a copy.
    for pattern in ("models", "folders", "*.html", "log.txt", "*.log", "*.lock", "plots", "locks", ".locks"):
        for path in list(STORED.rglob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    main()
