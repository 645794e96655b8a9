"""A ratio means something only if the baseline computes what we do."""

import subprocess
import sys

import plain_fedmvp
import plain_prompts
import pytest
import torch
from emulate_bf16 import Widened
from lab import REPOSITORY
from workloads import COMPARED, FEDMVP, ROUNDS, STEPS, on

from fedmm.config.files import load_config

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the comparison is on the CPU")
DATA = "data={name: toys:Colours, rows_per_class: 3}"


def same_gradient(ours, plain):
    assert (ours - plain.view_as(ours)).norm() < 5e-3 * plain.norm()


@pytest.fixture
def decoded(monkeypatch):
    """The pictures and the texts of the last batch that a feed made."""
    from fedmm.encoders.feed import Feed

    items, plain = {}, Feed._batch
    monkeypatch.setattr(Feed, "_batch", lambda self, rows, own: items.update(own) or plain(self, rows, own))
    return lambda: ([view.render() for view in items["image"]], items.get("text"))


@pytest.mark.parametrize("name", plain_prompts.METHODS)
def test_a_plain_prompt_method_takes_our_step(lab, decoded, monkeypatch, name):
    monkeypatch.setattr("fedmm.baselines.prompts.promptsrc.TEMPLATES", ("a photo of a {}.",))
    backbone = lab.tiny["open_vit" if name in ("vpt", "promptsrc") else "open_resnet"]
    options = load_config(on("flowers102", (ROUNDS | STEPS)[name])).method.model_dump_json()
    ours, batch = lab.method(DATA, f"method={options}", f"encoders.clip={backbone}")
    plain = plain_prompts.METHODS[name](backbone, ours.names)
    plain.set_up()
    texts = [value for key, value in ours.trained().items() if key in ("context", "local_context")]
    if texts:
        plain.context.data = torch.cat(texts).detach()
    if name == "cocoop":
        plain.meta_net.load_state_dict(ours.meta_net.state_dict())
    if hasattr(plain, "visual"):
        plain.visual.data = ours.visual.context.detach()

    ours.backward(ours.loss(batch))
    pixels = torch.stack([plain.preprocess(picture) for picture in decoded()[0]])
    plain.backward(plain.loss(plain.encode(pixels), batch.labels))
    if texts:
        same_gradient(torch.cat([value.grad for value in texts]), plain.context.grad)
    if hasattr(plain, "visual"):
        same_gradient(ours.visual.context.grad, plain.visual.grad)


def test_plain_fedmvp_takes_our_step(lab, decoded):
    ours, batch = lab.method(DATA, f"method={load_config(on('flowers102', FEDMVP)).method.model_dump_json()}")
    plain, weights = plain_fedmvp.FedMVP(lab.tiny["vit"], lab.tiny["bert"], 3).eval(), ours.state_dict()
    for block in ("image_self", "image_from_text", "text_from_image"):
        own, theirs = getattr(ours, block).attention, getattr(plain, block).attention
        theirs.in_proj_weight.data = torch.cat([own.query.weight, own.key.weight, own.value.weight])
        theirs.in_proj_bias.data = torch.cat([own.query.bias, own.query.bias * 0, own.value.bias])
        theirs.out_proj.load_state_dict(own.out.state_dict())
    plain.load_state_dict(weights, strict=False)

    ours.backward(losses := ours.loss(batch))
    plain.backward(loss := plain.loss(plain.encode(*plain.read(*decoded())), batch.labels))
    torch.testing.assert_close(sum(losses.values()), loss)
    same_gradient(ours.embed_image.weight.grad, plain.embed_image.weight.grad)


@pytest.mark.soak
def test_make_gpu_reports_every_workload_in_its_reduced_form(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    subprocess.run([sys.executable, REPOSITORY / "benchmarks/gpu.py", tmp_path / "gpu.md"], check=True)
    report = (tmp_path / "gpu.md").read_text()
    assert "There was no GPU" in report and "skipped" in report
    rows = [line.split("|") for line in report.splitlines() if line.startswith("|")]
    assert len(rows) == 2 + len(COMPARED) and len({len(row) for row in rows}) == 1
    assert all(float(cell) > 0 for row in rows[2:] for cell in row[2:4])


def test_emulated_bf16_is_torchs_own():
    states, weight = (
        torch.randn(9, 64, generator=torch.Generator().manual_seed(n)).bfloat16() for n in (0, 1)
    )
    with Widened():
        emulated = states @ weight.T
    torch.testing.assert_close(emulated, states @ weight.T, rtol=2**-7, atol=0)
