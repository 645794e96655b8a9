"""Peak memory of one step with ImageNet's 1,000 classes, and whether saving it changed the gradient.

python benchmarks/prompt_memory.py FOLDER promptfl|cocoop CLASSNAMES_TXT

ResNet-50 with random weights, which FOLDER keeps, at batch 16. PromptFL's gradient is compared with the plain
77-token path's, taken 50 classes at a time. CoCoOp's is compared with the sum over single images, unchunked.
"""

import resource
import sys
from pathlib import Path

import torch
from plain_prompts import PromptFL
from random_models import save_clip
from timing import seconds
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedmm.assembly.tasks import build_method, define_task
from fedmm.config.files import load_config
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.inputs import Batch, Features
from fedmm.method import Method
from fedmm.utils.processes import Processes

SIZE = 16


def gradient(method: Method, batch: Batch) -> Tensor:
    method.zero_grad()
    method.backward(method.loss(batch))
    return torch.cat([value.grad.flatten() for value in method.trained().values()])


def plain_gradient(method: Method, batch: Batch, plain: PromptFL) -> Tensor:
    context, pieces = method.context[0].detach().requires_grad_(), plain.ids.split(50)
    classes = torch.cat([plain.text_features(context.detach(), ids) for ids in pieces]).requires_grad_()
    scale = plain.clip.logit_scale.exp()
    cross_entropy(scale * method.image_features(batch) @ classes.T, batch.labels).backward()
    for ids, upstream in zip(pieces, classes.grad.split(50), strict=True):
        plain.text_features(context, ids).backward(upstream)
    return context.grad.flatten()


def main(folder: str, name: str, class_list: str) -> None:
    resnet, processes = save_clip(Path(folder, "rn50")), Processes()
    config, device = load_config([f"method={name}", f"encoders.clip={resnet}"]), processes.device
    names = [line.split(maxsplit=1)[1] for line in Path(class_list).read_text().splitlines()]
    task = define_task(
        config, Encoders(config.encoders, config.cache_dir, processes), names, False, ["image"]
    )
    method = build_method(config, task).to(device)
    torch.manual_seed(0)
    features, shown = (
        torch.randn(SIZE, 1024, device=device),
        torch.ones(SIZE, dtype=torch.bool, device=device),
    )
    labels = torch.randint(len(names), (SIZE,), device=device)
    batch = Batch(
        {method.inputs[0]: Features(features, features[:, None], shown[:, None])},
        labels,
        {"image": shown, "text": shown},
    )

    found = []
    took = seconds(lambda: found.append(gradient(method, batch)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{name}, {len(names):,} classes: a step took {took:.0f} s; peak memory {peak / 1e9:.2f} GB.",
        flush=True,
    )

    if name == "promptfl":
        expected = plain_gradient(method, batch, PromptFL(resnet, method.names).to(device))
    else:
        method.class_texts().rows_per_chunk = sys.maxsize
        expected = sum(gradient(method, batch.select(slice(n, n + 1))) for n in range(SIZE)) / SIZE
    print(f"Relative difference of the gradient: {(found[0] - expected).norm() / expected.norm():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
