"""One small language model, exported with each kind of cache that people give it."""

import functools
import warnings

import numpy as np
import torch

VOCABULARY, WIDTH, HEADS, LAYERS, ROOM = 40, 32, 2, 2, 12
FEATURES = WIDTH // HEADS
NAMES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
PROMPTS = [[5, 17, 9, 30], [21, 8]]


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

    def forward(self, x, visible, keep):
        layers = self.query, self.key, self.value
        query, key, value = (layer(x).unflatten(-1, (HEADS, FEATURES)).transpose(1, 2) for layer in layers)
        key, value = keep(key), keep(value)
        weights = (query @ key.transpose(2, 3)).masked_fill(~visible, -1e9).softmax(-1)
        return self.out((weights @ value).transpose(1, 2).flatten(2))


class Network(torch.nn.Module):
    """`keep` is given each layer's new keys and then its new values, and returns all that are to be attended to."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tokens, self.positions = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Embedding(32, WIDTH)
        self.layers = torch.nn.ModuleList(Attention() for _ in range(LAYERS))
        self.head = torch.nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.eval().requires_grad_(False)

    def forward(self, tokens, positions, visible, keep):
        x = self.tokens(tokens) + self.positions(positions)
        for layer in self.layers:
            x = x + 2 * layer(x, visible, keep)
        return self.head(x)


def expected_logits(prompts, steps):
    """(steps, prompts, vocabulary), by running each whole text again for each token, with no cache and no padding."""
    network, rows, found = Plain(), [list(row) for row in prompts], []
    for _ in range(steps):
        found.append([network(torch.tensor([row]))[0, -1].numpy() for row in rows])
        rows = [[*row, int(logits.argmax())] for row, logits in zip(rows, found[-1], strict=True)]
    return np.array(found)


def _causal(mask, length):
    """For a mask that ends with the new tokens."""
    keys = torch.arange(mask.shape[1])
    return (keys <= (torch.arange(length) + mask.shape[1] - length)[:, None]) & mask.bool()[:, None, None]


class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Network()

    def forward(self, tokens):
        length = tokens.shape[1]
        return self.net(tokens, torch.arange(length), _causal(torch.ones_like(tokens), length), lambda new: new)


class Growing(Plain):
    """`returned(joined, new)` is what it gives back of each cache."""

    def __init__(self, returned=lambda joined, new: joined, shift=lambda positions: positions):
        super().__init__()
        self.returned, self.shift = returned, shift

    def forward(self, tokens, mask, positions, *past):
        present = []

        def keep(new):
            joined = torch.cat([past[len(present)], new], 2) if past else new
            present.append(self.returned(joined, new))
            return joined

        return self.net(tokens, self.shift(positions), _causal(mask, tokens.shape[1]), keep), *present


class InPlace(Plain):
    def forward(self, tokens, places, *past):
        present = []

        def keep(new):
            present.append(past[len(present)].index_copy(2, places, new))
            return present[-1]

        return self.net(tokens, places, torch.arange(past[0].shape[2]) <= places[:, None], keep), *present


class WithAddedMask(Plain):
    def forward(self, tokens, mask, positions, *past):
        present = []

        def keep(new):
            present.append(torch.cat([past[len(present)], new], 2))
            return present[-1]

        return self.net(tokens, positions, mask > -1, keep), *present


class WithBuffers(InPlace):
    """Its cache is its own state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(len(NAMES), 1, HEADS, ROOM, FEATURES))

    def forward(self, input_ids, cache_position):
        logits, *present = super().forward(input_ids, cache_position, *self.cache)
        self.cache.copy_(torch.stack(present))
        return logits


def export(module, path, *, batch=None, length=None, past=None, has_past=True, named=True, mask_rank=2):
    """A size that is None is dynamic."""
    rows, new, held = batch or 2, length or 3, (past or 5) * has_past
    axes = {"batch": batch, "new": length, "past": past, "total": length and past and length + past}
    inputs = {"input_ids": (torch.ones(rows, new).long(), ["batch", "new"])}
    if isinstance(module, InPlace):
        inputs["cache_position"] = torch.arange(new), ["new"]
    elif type(module) is not Plain:
        added = torch.zeros(rows, 1, new, held + new), ["batch", "", "new", "total"]
        inputs["attention_mask"] = (
            added if mask_rank == 4 else (torch.ones(rows, held + new).long(), ["batch", "total"])
        )
        inputs["position_ids"] = torch.ones(rows, new).long(), ["batch", "new"]
    for name in NAMES if has_past and type(module) is not Plain else ():
        inputs[f"past_key_values.{name}"] = torch.randn(rows, HEADS, held, FEATURES), ["batch", "", "past"]
    outputs = ["logits", *(f"present.{name}" for name in NAMES if type(module) is not Plain)]
    names = list(inputs) if named else [f"arg{at}" for at in range(len(inputs))]
    dynamic = {
        name: {at: axis for at, axis in enumerate(own) if axes.get(axis, 1) is None}
        for name, (_, own) in zip(names, inputs.values(), strict=True)
    }
    path.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        examples = tuple(value for value, _ in inputs.values())
        options = {"input_names": names, "output_names": outputs if named else None, "dynamic_axes": dynamic}
        torch.onnx.export(module, examples, path, dynamo=False, **options)
    return path


def _split(folder, **sizes):
    export(
        Growing(),
        folder / "decoder_model.onnx",
        has_past=False,
        length=sizes.pop("width", None),
        batch=sizes.get("batch"),
    )
    export(Growing(), folder / "decoder_with_past_model.onnx", length=1, **sizes)
    return folder


def _with_buffers(path):
    program = torch.export.export(WithBuffers(), (torch.ones(1, 1).long(), torch.zeros(1).long()))
    torch.export.save(program, path.with_suffix(".pt2"))
    return path.with_suffix(".pt2")


_FIXED = {"batch": 1, "length": 1, "past": ROOM}
KINDS = {
    "no cache": lambda path: export(Plain(), path),
    "no cache, of fixed length": lambda path: export(Plain(), path, batch=1, length=ROOM),
    "growing": lambda path: export(Growing(), path),
    "growing, with no names": lambda path: export(Growing(), path, named=False),
    "growing, with a mask to add": lambda path: export(WithAddedMask(), path, mask_rank=4),
    "growing, by its caller": lambda path: export(Growing(lambda joined, new: new), path),
    "static": lambda path: export(InPlace(), path, batch=1, past=ROOM),
    "static, token by token": lambda path: export(InPlace(), path, **_FIXED),
    "static, of any size": lambda path: export(InPlace(), path, batch=1),
    "static, in buffers": _with_buffers,
    "rolling": lambda path: export(Growing(lambda joined, new: joined[:, :, 1:]), path, **_FIXED),
    "rolling, cut by its caller": lambda path: export(Growing(), path, **_FIXED),
    "rolling, by its caller": lambda path: export(Growing(lambda joined, new: new), path, **_FIXED),
    "split": lambda path: _split(path.with_suffix("")),
    "split, of fixed sizes": lambda path: _split(path.with_suffix(""), width=6, batch=1, past=ROOM),
}


@functools.cache
def exported(kind, folder):
    return KINDS[kind](folder / f"kind{list(KINDS).index(kind)}.onnx")
