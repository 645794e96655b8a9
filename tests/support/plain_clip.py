"""CLIP run the plain way, through its own library: texts padded to full length, prompts put in by hooks."""

from contextlib import ExitStack

import open_clip
import torch
import transformers as hf


class PlainClip:
    def __init__(self, folder):
        self.is_open = "open_" in folder.rpartition("/")[2]
        if self.is_open:
            self.model, _, self.preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
            self.tokenize, self.first = open_clip.get_tokenizer(f"local-dir:{folder}"), 1
            self.embedding, self.text_layers = self.model.token_embedding, self.model.transformer.resblocks
        else:
            self.model, processor = (
                hf.AutoModel.from_pretrained(folder),
                hf.AutoProcessor.from_pretrained(folder),
            )
            self.preprocess = lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0]
            self.tokenize = lambda texts: processor(
                text=texts, padding="max_length", truncation=True, return_tensors="pt"
            )["input_ids"]
            self.first = int(self.model.config.model_type == "clip")
            self.embedding = self.model.text_model.embeddings.token_embedding
            self.text_layers = self.model.text_model.encoder.layers
        self.model.requires_grad_(False).eval()

    def logits(self, pictures, texts):
        pixels, ids = torch.stack([self.preprocess(picture) for picture in pictures]), self.tokenize(texts)
        if self.is_open:
            return self.model.get_logits(pixels, ids)[0]
        return self.model(input_ids=ids, pixel_values=pixels).logits_per_image

    def cosines(self, pictures, texts):
        """Of each picture with its own text."""
        bias = getattr(self.model, "logit_bias", None) or 0
        return (self.logits(pictures, texts).diag() - bias) / self.model.logit_scale.exp()

    def encode(self, ids):
        return (
            self.model.encode_text(ids) if self.is_open else self.model.get_text_features(ids).pooler_output
        )

    def count(self, text):
        """How many tokens a text makes, besides the special ones."""
        ids, empty = self.tokenize([text, ""])
        return int((ids != ids[-1]).sum() - (empty != empty[-1]).sum())

    def class_features(self, names, contexts, position="end"):
        """`[contexts, classes, width]`, from `[contexts, depth, length, width]`."""
        length = contexts.shape[2]
        before = {"end": length, "middle": length // 2, "front": 0}[position]
        ids = self.tokenize([f"{name}." for name in names])
        for row, name in enumerate(names):
            own, cut = ids[row].tolist(), self.first + self.count(name)
            marked = (
                own[: self.first]
                + [-1] * before
                + own[self.first : cut]
                + [-1] * (length - before)
                + own[cut:]
            )
            ids[row] = torch.tensor(marked[: len(own)])
        is_slot, ids = ids == -1, ids.where(ids != -1, 5)

        def put(tokens, context):
            return tokens.masked_scatter(is_slot[..., None], context.expand(len(names), -1, -1))

        features = []
        for context in contexts.cpu():
            with ExitStack() as hooks:
                hook = self.embedding.register_forward_hook(lambda _, __, out, own=context[0]: put(out, own))
                hooks.enter_context(hook)
                for layer, deeper in zip(self.text_layers[1:], context[1:], strict=False):
                    hook = layer.register_forward_pre_hook(
                        lambda _, given, own=deeper: (put(given[0], own), *given[1:])
                    )
                    hooks.enter_context(hook)
                features.append(self.encode(ids))
        return torch.stack(features).to(contexts.device)

    def prompted_image_features(self, pixels, prompts):
        """The prompts stand just after the class token, if there is one, and not last as in fedmm."""
        start, end = self.first, self.first + prompts.shape[1]

        def put(tokens, prompt, upto=end):
            return torch.cat([tokens[:, :start], prompt.expand(len(tokens), -1, -1), tokens[:, upto:]], 1)

        tower = self.model.visual if self.is_open else self.model.vision_model
        layers = tower.transformer.resblocks if self.is_open else tower.encoder.layers
        entry = tower.patch_dropout if self.is_open else tower.embeddings
        with ExitStack() as hooks:
            hooks.enter_context(entry.register_forward_hook(lambda _, __, out: put(out, prompts[0], start)))
            for layer, prompt in zip(layers[1:], prompts[1:], strict=False):
                hook = layer.register_forward_pre_hook(
                    lambda _, given, own=prompt: (put(given[0], own), *given[1:])
                )
                hooks.enter_context(hook)
            if not self.first:  # SigLIP pools the patches alone
                hooks.enter_context(tower.head.register_forward_pre_hook(lambda _, given: given[0][:, end:]))
            return tower(pixels) if self.is_open else self.model.get_image_features(pixels).pooler_output
