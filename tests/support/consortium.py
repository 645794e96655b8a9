"""Three sites with their own tables, a plan, and the simulation to hold them to."""

import json

import pytest
import torch
import yaml
from lab import StoredRun
from safetensors.torch import load_file
from surveys import COLOURS, draw, noisy_survey, save
from typer.testing import CliRunner

from fedmm.baselines.multimodal.gaussian import Gaussian
from fedmm.baselines.multimodal.gaussian_private import PrivateGaussian
from fedmm.cli import app

SITES = ("Alta", "Bergen", "Oslo")
MARKER = "zq7marker"
METHODS = {
    "gaussian": {"method": "gaussian"},
    "fedmvp": {"aggregator": "cka", "missing": {"dropout": 0.5}, "completion": {"image": "retrieval"}},
    "fedotp": {"method": "fedotp", "scenario": "personalised", "federation": {"rounds": 3}},
}


def command(*words, status=0, **options):
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


class Consortium:
    """Alta has no blue row, and Oslo no texts. Every text and file name holds the marker.

    The plan is exact, unless it is given a `privacy` section.
    """

    def __init__(self, lab, **settings):
        self.lab, self.folder, self.records = lab, lab.folder, []
        for n, record in enumerate(noisy_survey(lab.folder / "drawn", 108)):
            site, name = record["client"], f"{MARKER}-{n}.png"
            if (site, record["label"]) != ("Alta", "blue"):
                draw(lab.folder / "tables" / name, list(COLOURS)[n % 3], n)
                image, text = name * (site != "Bergen" or n % 5 > 0), f"{record['text']} {MARKER}"
                self.records.append(record | {"image": image, "text": text * (site != "Oslo")})
        for site in SITES:
            hidden = {"client", *["text"] * (site == "Oslo")}
            own = [
                {k: v for k, v in each.items() if k not in hidden}
                for each in self.records
                if each["client"] == site
            ]
            save(self.table(site), own)
        base = yaml.safe_load(lab.file.read_text()) | {
            "data": {"name": "table", "class_names": sorted(COLOURS)},
            "privacy": {"exact": True},
        }
        self.plan = lab.folder / "plan.yaml"
        self.plan.write_text(
            yaml.safe_dump(base | {"output": str(lab.folder / "coordinator/run")} | settings)
        )

    def table(self, site):
        return self.folder / "tables" / f"{MARKER}-{site}.csv"

    def list_keys(self, names=SITES):
        keys = {name: self.key_of(name) for name in names}
        self.plan.write_text(yaml.safe_dump(yaml.safe_load(self.plan.read_text()) | {"sites": keys}))

    def key_of(self, name):
        """Its public key."""
        file = self.folder / f"{name}.key"
        if file.exists():
            return json.loads(file.read_text())["public_key"]
        return command("keygen", "--out", file).splitlines()[-1]

    def simulated(self, *words, sites=SITES):
        table = save(
            self.folder / "tables/all.csv", [each for each in self.records if each["client"] in sites]
        )
        command(
            "train",
            self.plan,
            f"data.root={table}",
            "partition=column",
            f"output={self.folder / 'simulated'}",
            *words,
        )
        return StoredRun(self.folder / "simulated")

    def invite(self, port=18002):
        command(
            "invite", self.plan, *SITES[::-1], "--address", f"127.0.0.1:{port}", "--out", self.folder / "keys"
        )

    def coordinating(self, *words):
        return [
            "coordinate",
            self.plan,
            self.folder / "keys",
            f"cache_dir={self.folder / 'coordinator/cache'}",
            *words,
        ]

    def joining(self, site, *words):
        places = f"output={self.folder / site}", f"cache_dir={self.folder / f'{site}-cache'}"
        return ["join", self.folder / f"keys/{site}.invitation", self.table(site), *places, "--yes", *words]

    def outcome(self, party="coordinator/run"):
        folder = self.folder / party
        return load_file(folder / "model.safetensors"), json.loads((folder / "results.json").read_text())

    def assert_as_simulated(self):
        """Sites encode in other batches, which round differently; and they send coarse probabilities."""
        simulated, (weights, results) = self.simulated(), self.outcome()
        shared = {name: value for name, value in simulated.weights.items() if "/" not in name}
        torch.testing.assert_close(weights, shared, rtol=2e-3, atol=2e-4)
        for name, score in simulated.results["metrics"].items():
            tolerance = 1e-3
            if name.endswith("auroc"):  # among a few rows, one tie that rounding makes counts for much
                tolerance = max(0.05, 0.51 / max(1, results["metrics"][name.replace("auroc", "rows")]))
            # If the method reads no text, a table without any is not known to lack it.
            if "text" in results["modalities"] or not name.startswith(("complete_", "no_text_")):
                assert results["metrics"][name] == pytest.approx(score, abs=tolerance), name
        is_masked = results["federation"]["is_masked"]
        if is_masked:  # no site's own score is seen
            assert not results["by_site"]
        else:
            assert results["communicated_values"] == simulated.results["communicated_values"]
            assert results["personal_model"] == simulated.results["personal_model"]
        assert results["rows"]["test"] == simulated.results["rows"]["test"]
        for number, site in enumerate(SITES):
            own = {name: simulated.weights.get(f"client/{number}/{name}") for name in self.outcome(site)[0]}
            own = {name: shared[name] if value is None else value for name, value in own.items()}
            torch.testing.assert_close(self.outcome(site)[0], own, rtol=2e-3, atol=2e-4)
            expected = pytest.approx(simulated.results["by_site"][site]["accuracy"])
            assert self.outcome(site)[1]["metrics"]["accuracy"] == expected
            assert is_masked or results["by_site"][site]["accuracy"] == expected


def holds_marker(folder):
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and MARKER.encode() in bytes(path) + path.read_bytes()
    ]


def contributed(sites, *words, names=SITES):
    """Each site gives its key, if it has made one."""
    for site in names:
        file, key = sites.folder / f"{site}.fedmm", sites.folder / f"{site}.key"
        if words:  # another plan's file is never replaced
            file.unlink(missing_ok=True)
        command(
            "contribute", sites.plan, sites.table(site), "--out", file, *["--key", key] * key.exists(), *words
        )
    return [sites.folder / f"{site}.fedmm" for site in names]


def combine(sites, *words, status=0):
    return command("combine", sites.plan, *words, "--out", sites.folder / "combined", status=status)


def totals_seen(monkeypatch):
    """A list that gets the sums of each exchange, as gaussian's server is given them."""
    seen = []
    for kind in (Gaussian, PrivateGaussian):

        def watched(method, model, sums, context, plain=kind.server_update):
            seen.append(sums)
            return plain(method, model, sums, context)

        monkeypatch.setattr(kind, "server_update", watched)
    return seen
