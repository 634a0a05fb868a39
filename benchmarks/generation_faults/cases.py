"""The cases, and their files. `tune` and `test` share no family and no seed."""

import contextlib
import json
import shutil
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import torch

from benchmarks import models
from benchmarks.generation_faults import in_file, in_source
from benchmarks.generation_faults.builds import byte_tokenizer, genai_build, save_checkpoint, to_int4, torch_export
from benchmarks.generation_faults.families import model_of

FOLDER = models.FOLDER / "generation_faults"
PRECISIONS = ("float32", "int4")
STEPS = 8
_WRONG = 1e-4
# For each family and tool, its faults. The builder gets those that it has none of its own for through the checkpoint.
_PLANS = {
    "tune": {
        ("llama", "torchscript"): "rotary_base rotary_pairing positions_off_by_one stale_cache swapped_cache "
        "padding_seen sliding_window head_order norm_epsilon norm_dtype untied_head",
        ("llama", "genai"): "rotary_base rotary_pairing positions_off_by_one stale_cache swapped_cache padding_seen "
        "sliding_window score_scale smooth_softmax untied_head",
        ("gemma2", "genai"): "rotary_pairing score_scale swapped_cache",
        ("gpt2", "torchscript"): "positions_restart swapped_cache norm_epsilon",
    },
    "test": {
        ("qwen2", "genai"): "rotary_base positions_off_by_one swapped_cache sliding_window untied_head",
        ("qwen3", "genai"): "stale_cache padding_seen score_scale",
        ("gemma", "genai"): "rotary_pairing sliding_window untied_head",
        ("phi3", "genai"): "rotary_base stale_cache smooth_softmax",
        ("granite", "genai"): "rotary_pairing positions_off_by_one padding_seen",
        ("mistral", "torchscript"): "rotary_pairing positions_restart sliding_window head_order norm_dtype",
        ("qwen3", "torchscript"): "rotary_base head_order norm_epsilon swapped_cache",
        ("phi3", "torchscript"): "positions_off_by_one padding_seen norm_dtype",
        ("gpt_neox", "torchscript"): "rotary_base stale_cache norm_epsilon untied_head",
        ("opt", "torchscript"): "positions_off_by_one padding_seen swapped_cache",
        ("qwen2", "dynamo"): "positions_off_by_one stale_cache head_order norm_epsilon",
    },
}
SPLITS = tuple(_PLANS)


@dataclass(frozen=True)
class Case:
    """With no `fault`, the build is sound."""

    family: str
    tool: str
    fault: str
    seed: int

    @property
    def name(self):
        return f"{self.family}-{self.tool}-{self.fault or 'sound'}"

    @property
    def folder(self):
        return FOLDER / self.name

    @property
    def prompts(self):
        return ["Once upon", "The"] if self.fault in ("padding_seen", "") else ["Once upon"]

    def build(self, precision):
        return self.folder / precision if self.tool == "genai" else self.folder / f"{precision}.onnx"

    def truth(self):
        """The first wrong step, or None if there is none, and the modules that may be named."""
        if not (path := self.folder / "truth.json").exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            save_checkpoint(self._model(), self.folder / "checkpoint")
            path.write_text(json.dumps(self._by_builder() if self.tool == "genai" else self._by_torch()))
        return json.loads(path.read_text())

    def _model(self):
        return model_of(self.family, self.seed, massive=self.fault == "norm_dtype")

    def _by_torch(self):
        edit = in_source.Edit(self._model(), 1 + self.seed % 2)
        modules = getattr(in_source, self.fault)(edit) if self.fault else []
        right = _reference(self._model(), self.prompts)
        with contextlib.ExitStack() as stack:
            for patch in edit.patches:
                stack.enter_context(patch)
            torch_export(edit.model, self.build("float32"), dynamo=self.tool == "dynamo", wrapper=edit.wrapper)
            step = _first_wrong(right, _in_torch(edit.wrapper(edit.model)), self.prompts, edit.model.config, left=True)
        to_int4(self.build("float32"), self.build("int4"))
        return step, modules

    def _by_builder(self):
        source, modules = self.folder / "checkpoint", []
        if self.fault and not hasattr(in_file, self.fault):
            modules = getattr(in_source, self.fault)(edit := in_source.Edit(self._model(), 0))
            source = save_checkpoint(edit.model, self.folder / "edited")
        for precision in PRECISIONS:
            path = genai_build(source, self.build(precision), precision.replace("float", "fp")) / "model.onnx"
            if hasattr(in_file, self.fault):
                proto = onnx.load(path)
                modules = getattr(in_file, self.fault)(in_file.Edit(self._model(), 1 + self.seed % 2, proto.graph))
                onnx.save(proto, path)
        if not self.fault:
            return None, []
        run, model = _in_onnxruntime(self.build("float32") / "model.onnx"), self._model()
        return _first_wrong(_reference(model, self.prompts), run, self.prompts, model.config, left=False), modules


def cases(split):
    named = [(*key, fault) for key, faults in _PLANS[split].items() for fault in ("", *faults.split())]
    return [Case(*names, seed) for seed, names in enumerate(named, 1000 * SPLITS.index(split))]


def _reference(model, prompts):
    """The logits of each step, (steps, batch, vocabulary), with no cache and no padding."""
    rows, steps = [byte_tokenizer()(prompt)["input_ids"] for prompt in prompts], []
    for _ in range(STEPS):
        steps.append(np.stack([model(torch.tensor([row])).logits[0, -1].numpy() for row in rows]))
        rows = [[*row, int(token)] for row, token in zip(rows, steps[-1].argmax(-1), strict=True)]
    return np.stack(steps)


def _first_wrong(right, run, prompts, config, *, left):
    """A plain loop of its own, so that the truth owes nothing to Modelspan. Padding is on the `left`, or the right."""
    batch = byte_tokenizer()(prompts, padding=True, padding_side="left" if left else "right", return_tensors="np")
    tokens, mask, past = batch["input_ids"], batch["attention_mask"], None
    for step, expected in enumerate(right):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]
        logits, *past = run(tokens, mask, positions, past, config)
        last = logits[np.arange(len(mask)), -1 if left or step else mask.sum(1) - 1]
        if not np.abs(last - expected).max() <= _WRONG * np.abs(expected).max():
            return step
        tokens = expected.argmax(-1)[:, None]
        mask = np.concatenate([mask, np.ones_like(tokens)], 1)
    return None


def _empty(config, batch, length=0):
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    return np.zeros((batch, heads, length, config.hidden_size // config.num_attention_heads), np.float32)


def _in_torch(wrapper):
    def run(tokens, mask, positions, past, config):
        past = past or [_empty(config, len(tokens))] * (2 * config.num_hidden_layers)
        return [
            x.numpy() for x in wrapper(*map(torch.tensor, (tokens, mask, positions)), list(map(torch.tensor, past)))
        ]

    return run


def _in_onnxruntime(path):
    session = onnxruntime.InferenceSession(path)
    caches = {port.name: port.shape for port in session.get_inputs() if port.name.startswith("past")}

    def run(tokens, mask, positions, past, config):
        lengths = [2 * config.sliding_window if "sliding" in str(shape) else 0 for shape in caches.values()]
        past = past or [_empty(config, len(tokens), length) for length in lengths]
        given = {
            "input_ids": tokens,
            "attention_mask": mask,
            "position_ids": positions,
            **dict(zip(caches, past, strict=True)),
        }
        outputs = ["logits", *(name.replace("past_key_values", "present") for name in caches)]
        return session.run(outputs, {port.name: given[port.name] for port in session.get_inputs()})

    return run
