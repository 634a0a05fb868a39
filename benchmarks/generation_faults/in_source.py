"""Faults in the Python that is exported: in the model, or in the wrapper that hands it its cache.

Each changes an `Edit`, and returns the modules of the sound model in which the fault may be named.
"""

import sys
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from benchmarks.generation_faults.builds import WithFlatCache
from benchmarks.generation_faults.families import attentions, first_norm, head, position_modules


@dataclass
class Edit:
    """`inputs` and `cache` change what the wrapper passes in and out. `patches` hold while the model runs."""

    model: Any
    layer: int
    inputs: Any = lambda mask, positions: (mask, positions)
    cache: Any = lambda tensors: tensors
    patches: list = field(default_factory=list)

    def patch(self, name, function):
        self.patches.append(mock.patch.object(sys.modules[type(self.model).__module__], name, function))

    def wrapper(self, model):
        edit = self

        class Wrapper(WithFlatCache):
            def forward(self, input_ids, attention_mask, position_ids, past):
                logits, *cache = super().forward(input_ids, *edit.inputs(attention_mask, position_ids), past)
                return logits, *edit.cache(cache)

        return Wrapper(model)


def rotary_base(edit):
    for name, frequencies in edit.model.named_buffers():
        if name.endswith("inv_freq"):
            frequencies **= 1.25
    return position_modules(edit.model)


def rotary_pairing(edit):
    edit.patch("rotate_half", lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2))
    return attentions(edit.model)[:1]


def positions_off_by_one(edit):
    """Only while decoding."""
    edit.inputs = lambda mask, positions: (mask, positions + (positions[:, :1] > 0))
    return position_modules(edit.model)


def positions_restart(edit):
    edit.inputs = lambda mask, positions: (mask, positions - positions[:, :1])
    return position_modules(edit.model)


def stale_cache(edit):
    """The newest key is never written, and the one before stands in its place."""

    def stale(cache):
        keys = cache[2 * edit.layer]
        cache[2 * edit.layer] = torch.cat([keys[:, :, :-1], keys[:, :, -2:-1]], 2)
        return cache

    edit.cache = stale
    return [attentions(edit.model)[edit.layer]]


def swapped_cache(edit):
    """Two layers' values."""

    def swapped(cache):
        at = 2 * edit.layer + 1
        cache[at - 2], cache[at] = cache[at], cache[at - 2]
        return cache

    edit.cache = swapped
    return [attentions(edit.model)[edit.layer - 1]]


def padding_seen(edit):
    edit.inputs = lambda mask, positions: (mask.clamp(min=1), positions)
    return attentions(edit.model)[:1]


def sliding_window(edit):
    """One layer has a window that the model does not, which the text outgrows after a few steps."""

    def windowed(module, args, kwargs):
        mask = kwargs["attention_mask"]
        keys = torch.arange(mask.shape[-1])
        queries = torch.arange(mask.shape[-2]) + mask.shape[-1] - mask.shape[-2]
        too_far = queries[:, None] - keys >= 12 + edit.layer
        return args, {**kwargs, "attention_mask": mask.masked_fill(too_far, torch.finfo(mask.dtype).min)}

    path = attentions(edit.model)[edit.layer]
    edit.model.get_submodule(path).register_forward_pre_hook(windowed, with_kwargs=True)
    return [path]


def head_order(edit):
    """The key heads are repeated as a whole, rather than each beside itself."""
    edit.patch("repeat_kv", lambda x, count: x.repeat(1, count, 1, 1))
    return attentions(edit.model)[:1]


def norm_epsilon(edit):
    norm = edit.model.get_submodule(path := first_norm(edit.model))
    name = "eps" if hasattr(norm, "eps") else "variance_epsilon"
    setattr(norm, name, 10 * getattr(norm, name))
    return [path]


def norm_dtype(edit):
    """An RMS norm squares in float16."""
    norm = edit.model.get_submodule(path := first_norm(edit.model))
    norm.forward = lambda x: (
        norm.weight * (x * torch.rsqrt(x.half().pow(2).mean(-1, True).float() + norm.variance_epsilon))
    )
    return [path]


def untied_head(edit):
    """A tied head is left as it was initialised, and one of its own is tied."""
    layer, table = edit.model.get_output_embeddings(), edit.model.get_input_embeddings().weight
    weight = torch.randn_like(table) * table.std() if layer.weight is table else table.clone()
    layer.weight, edit.model.config.tie_word_embeddings = torch.nn.Parameter(weight, requires_grad=False), False
    return head(edit.model)
