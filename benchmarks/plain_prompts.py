"""The prompt methods as the field writes them, on open_clip's own layers. Nothing here comes from fedmm.

Every class runs all 77 positions. `encode` is the frozen image tower, which runs at every step. What the
usual code computes once, such as token ids and hand-written prompts' features, is computed once here too.
"""

from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, l1_loss, normalize

LENGTH = 4


def prompt(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


class PromptFL(nn.Module):
    prompts = 1
    deep = False

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        super().__init__()
        self.clip, _, self.preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        self.clip.requires_grad_(False).eval()
        self.ids = nn.Buffer(open_clip.tokenize([f"{'X ' * LENGTH}{name}." for name in names]))
        self.written = nn.Buffer(open_clip.tokenize([f"a photo of a {name}." for name in names]))
        depth = 3 * self.clip.transformer.layers // 4 if self.deep else 1
        self.context = prompt(self.prompts, depth, LENGTH, self.clip.transformer.width)

    def set_up(self) -> None:
        """Once a run."""

    def text_features(self, context: Tensor, ids: Tensor) -> Tensor:
        """For one prompt, `[depth, length, width]`."""

        def put(tokens: Tensor, learned: Tensor) -> Tensor:
            return torch.cat([tokens[:, :1], learned.expand(len(ids), -1, -1), tokens[:, 1 + LENGTH :]], 1)

        tokens = put(self.clip.token_embedding(ids), context[0]) + self.clip.positional_embedding
        for number, block in enumerate(self.clip.transformer.resblocks):
            tokens = put(tokens, context[number]) if 0 < number < len(context) else tokens
            tokens = block(tokens, attn_mask=self.clip.attn_mask)
        ends = self.clip.ln_final(tokens)[torch.arange(len(ids)), ids.argmax(1)]
        return normalize(ends @ self.clip.text_projection)

    def classes(self) -> Tensor:
        return torch.stack([self.text_features(context, self.ids) for context in self.context])

    def encode(self, pixels: Tensor) -> Tensor:
        return self.clip.encode_image(pixels, normalize=True)

    def logits(self, images: Tensor, classes: Tensor) -> Tensor:
        return self.clip.logit_scale.exp() * images @ classes.mean(0).T

    def score(self, classes: Tensor, pixels: Tensor) -> Tensor:
        return self.logits(self.encode(pixels), classes)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.logits(images, self.classes()), labels)

    def backward(self, loss: Tensor) -> None:
        loss.backward()


class KgCoOp(PromptFL):
    def set_up(self) -> None:
        self.anchors = self.clip.encode_text(self.written, normalize=True)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        classes = self.classes()
        return (
            cross_entropy(self.logits(images, classes), labels) + 1 - (classes * self.anchors).sum(-1).mean()
        )


class ProGrad(KgCoOp):
    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self.logits(images, self.classes())
        self.distillation = cross_entropy(logits, self.logits(images, self.anchors[None]).softmax(-1))
        return cross_entropy(logits, labels)

    def backward(self, loss: Tensor) -> None:
        (general,) = torch.autograd.grad(self.distillation, self.context, retain_graph=True)
        loss.backward()
        if (agreement := (self.context.grad * general).sum()) < 0:
            self.context.grad -= agreement / general.square().sum() * general


class ProDA(PromptFL):
    prompts = 2

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        classes = self.classes()
        deviations = classes - classes.mean(0)
        margins = deviations[None] - deviations[:, labels].transpose(0, 1)[:, :, None]
        variance = (images[:, None, None] ** 2 * margins**2).sum((1, 3)) / (self.prompts + 1)
        logits = self.logits(images, classes) + self.clip.logit_scale.exp() ** 2 * variance / 2
        nameless = open_clip.tokenize([f"{'X ' * LENGTH}."]).to(images.device)
        one, other = (self.text_features(context, nameless)[0] for context in self.context)
        return cross_entropy(logits, labels) + 0.1 * (one @ other).abs()


class Plot(PromptFL):
    def encode(self, pixels: Tensor) -> Tensor:
        """A ResNet's patches, which its attention pool computes and drops."""
        tower = self.clip.visual
        cells = tower.layer4(tower.layer3(tower.layer2(tower.layer1(tower.stem(pixels))))).flatten(2).mT
        pool = tower.attnpool
        tokens = torch.cat([cells.mean(1, keepdim=True), cells], 1) + pool.positional_embedding
        query, key, value = (
            layer(tokens).unflatten(-1, (pool.num_heads, -1)).transpose(1, 2)
            for layer in (pool.q_proj, pool.k_proj, pool.v_proj)
        )
        mixed = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value
        return normalize(pool.c_proj(mixed.transpose(1, 2).flatten(2))[:, 1:], dim=-1)

    def logits(self, images: Tensor, classes: Tensor) -> Tensor:
        cosines = torch.einsum("bmd,pcd->bcmp", images, classes).float()
        kernel = ((cosines.detach() - 1) / 0.1).exp()
        u, v = torch.ones_like(kernel[..., :1]), torch.ones_like(kernel[..., :1, :])
        for _ in range(100):
            before, u = u, 1 / kernel.shape[2] / (kernel * v).sum(3, keepdim=True)
            v = 1 / self.prompts / (kernel * u).sum(2, keepdim=True)
            if (u / before - 1).abs().mean().item() < 1e-3:
                break
        return self.clip.logit_scale.exp() * (u * kernel * v * cosines).sum((2, 3))


class FedOTP(Plot):
    prompts = 2


class CoCoOp(PromptFL):
    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        super().__init__(folder, names)
        width, joint = self.clip.text_projection.shape
        self.meta_net = nn.Sequential(nn.Linear(joint, joint // 16), nn.ReLU(), nn.Linear(joint // 16, width))

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        contexts = (self.context[0] + shift for shift in self.meta_net(images))
        logits = [
            self.text_features(own, self.ids) @ image for own, image in zip(contexts, images, strict=True)
        ]
        return cross_entropy(self.clip.logit_scale.exp() * torch.stack(logits), labels)


class VPT(KgCoOp):
    image_length = 16

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        super().__init__(folder, names)
        tower = self.clip.visual.transformer
        self.visual = prompt(3 * tower.layers // 4, self.image_length, tower.width)

    def prompted(self, pixels: Tensor) -> Tensor:
        tower = self.clip.visual
        tokens = tower._embeds(pixels)
        own = tokens.shape[1]
        for number, block in enumerate(tower.transformer.resblocks):
            if number < len(self.visual):
                learned = self.visual[number] if number else tower.ln_pre(self.visual[0])
                tokens = torch.cat([tokens[:, :own], learned.expand(len(tokens), -1, -1)], 1)
            tokens = block(tokens)
        return normalize(tower.ln_post(tokens[:, 0]) @ tower.proj)

    def encode(self, pixels: Tensor) -> Tensor:
        return pixels

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.logits(self.prompted(pixels), self.anchors[None]), labels)


class PromptSRC(VPT):
    deep, image_length = True, LENGTH

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            frozen = self.clip.encode_image(pixels, normalize=True)
        images, classes = self.prompted(pixels), self.classes()
        logits, teacher = self.logits(images, classes), self.logits(frozen, self.anchors[None])
        divergence = kl_div(logits.log_softmax(1), teacher.softmax(1), reduction="sum") / logits.numel()
        drift = 25 * l1_loss(classes[0], self.anchors) + 10 * l1_loss(images, frozen)
        return cross_entropy(logits, labels) + drift + divergence


METHODS = {
    kind.__name__.lower(): kind
    for kind in (PromptFL, KgCoOp, ProGrad, ProDA, Plot, FedOTP, CoCoOp, VPT, PromptSRC)
}
