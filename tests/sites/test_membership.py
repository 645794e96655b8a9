"""Whoever holds a site's files or the model, and copies of pictures, tries to tell which were in them."""

from math import sqrt

import numpy as np
import pytest
import torch
from consortium import Consortium, combine, command
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from surveys import save

from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.noise import Noise
from fedmm.federation.privacy.settings import Privacy

pytestmark = pytest.mark.usefixtures("no_pages")
ROWS, NAMES = 12, ["healthy", "ill"]  # fewer than the features are wide


class Holder:
    """It gets the pictures' features from fedmm itself, by making each picture a class."""

    def __init__(self, lab, monkeypatch):
        self.lab, self.monkeypatch, rng = lab, monkeypatch, np.random.default_rng(0)
        data = {"name": "table", "class_names": NAMES, "columns": {"text": None}}
        self.sites = Consortium(lab, method="gaussian", privacy={}, data=data)
        self.labels, self.rows = torch.arange(3 * ROWS) % 2, []
        for n, label in enumerate(self.labels):
            Image.fromarray(rng.integers(0, 256, (4, 4, 3), dtype="uint8")).save(lab.folder / f"{n}.png")
            self.rows.append({"image": f"{n}.png", "label": NAMES[label], "split": "train"})
        singly = [row | {"label": f"c{n}"} for n, row in enumerate(self.rows)]
        names = f"data.class_names={[row['label'] for row in singly]}"
        self.features = self.file_of(singly, "own", names, "privacy.exact=true")["image/sums"]

    def file_of(self, rows, home, *words):
        self.monkeypatch.setenv("FEDMM_HOME", str(self.lab.folder / home))
        (file := self.lab.folder / "site.fedmm").unlink(missing_ok=True)
        command(
            "contribute", self.sites.plan, save(self.lab.folder / "site.csv", rows), "--out", file, *words
        )
        return {name: value.clone() for name, value in load_file(file).items()}

    def scores_by_sums(self, sums):
        """Exact products span the rows. Without them, a member leans towards its class's sum."""
        if "noise_variance" in sums:
            centred = self.features - self.features.mean(0)
            return (centred * sums["image/sums"][self.labels]).sum(1)
        width = self.features.shape[1]
        upper = torch.zeros(width, width, dtype=torch.double)
        upper[*torch.triu_indices(width, width)] = sums["image/products"]
        products = upper + upper.triu(1).T
        inverse = torch.linalg.pinv(products, rtol=1e-9, hermitian=True)
        return -(self.features - self.features @ inverse @ products).norm(dim=1)

    def scores_by_model(self, *words):
        combine(self.sites, self.lab.folder / "site.fedmm", *words)
        model = self.sites.outcome("combined")[0]
        head = "image" if "image.weight" in model else "heads.image"
        logits = self.features.float() @ model[f"{head}.weight"].T + model[f"{head}.bias"]
        margins = (logits[:, 1] - logits[:, 0]) * (2 * self.labels - 1)
        return margins / margins.std()

    def aurocs(self, draws, *words):
        """Of this month's rows in the file and in the model, and of next month's in the difference."""
        found, rng = {"file": [], "model": [], "difference": []}, np.random.default_rng(0)
        for draw in range(draws):
            order = rng.permutation(3 * ROWS)
            old, new, others = order.reshape(3, ROWS)
            first = self.file_of([self.rows[n] for n in old], f"home {draw}", *words)
            scores = {"file": self.scores_by_sums(first), "model": self.scores_by_model(*words)}
            second = self.file_of([self.rows[n] for n in (*old, *new)], f"home {draw}", *words)
            scores["difference"] = self.scores_by_sums({name: second[name] - first[name] for name in first})
            for name, own in scores.items():
                members = new if name == "difference" else old
                found[name].append(roc_auc_score([1] * ROWS + [0] * ROWS, own[[*members, *others]]))
        return {name: np.mean(own) for name, own in found.items()}


@pytest.fixture
def holder(lab, monkeypatch):
    drawn, plain = iter(range(10**6)), Noise.__init__
    monkeypatch.setattr(Noise, "__init__", lambda noise, key=None: plain(noise, b"%d" % next(drawn)))
    return Holder(lab, monkeypatch)


def best_auroc(epsilon):
    """Of any test between two Gaussians that lie one sensitivity apart."""
    return norm.cdf(1 / Guarantee(Privacy(epsilon=epsilon), 1).multiplier / sqrt(2))


def test_exact_sums_give_their_rows_away(holder):
    found = holder.aurocs(3, "privacy.exact=true")
    assert found["file"] == found["difference"] == 1 and found["model"] > best_auroc(1) + 0.1


@pytest.mark.parametrize("epsilon", [None, 1])
def test_with_noise_members_are_told_no_better_than_epsilon_allows(holder, epsilon):
    draws = 5
    found = holder.aurocs(draws, *[f"privacy.epsilon={epsilon}"] * bool(epsilon))
    by_chance = 2 * sqrt((2 * ROWS + 1) / 12 / ROWS**2 / draws) if epsilon else 0  # two standard errors
    assert max(found.values()) < best_auroc(epsilon or 8) + by_chance
