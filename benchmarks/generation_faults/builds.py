"""Checkpoints with random weights, and what real exporters and quantisers make of a checkpoint."""

import contextlib
import io
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import onnx
import tokenizers
import torch
import transformers


def byte_tokenizer():
    """A token for each byte, after three special ones."""
    names = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({name: id_ for id_, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def random_model(model_type, seed=0, **settings):
    """Norms and biases are random too, or a fault in them could not show."""
    torch.manual_seed(seed)
    tokens = {"vocab_size": 288, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(model_type, **{**tokens, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.eval().requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def save_checkpoint(model, folder):
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


class WithFlatCache(torch.nn.Module):
    """The usual wrapper for an export. Each layer's cache keeps all its keys, and the mask makes any window."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for index in range(len(past) // 2):
            cache.layers.append(transformers.cache_utils.DynamicLayer())
            layer = cache.layers[-1]
            layer.lazy_initialization(past[2 * index], past[2 * index + 1])
            layer.keys, layer.values = past[2 * index], past[2 * index + 1]
        given = {"attention_mask": attention_mask, "position_ids": position_ids, "past_key_values": cache}
        logits = self.model(input_ids, **given, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def torch_export(model, path, *, dynamo, wrapper=WithFlatCache):
    """By either of torch's exporters, with a cache that grows."""
    with torch.no_grad():
        layers = model(torch.ones(2, 2, dtype=torch.int64), use_cache=True).past_key_values.layers
    past = [torch.randn(2, x.shape[1], 5, x.shape[3]) for layer in layers for x in (layer.keys, layer.values)]
    inputs = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64), torch.arange(5, 8).repeat(2, 1)
    names = [f"{index}.{kind}" for index in range(len(layers)) for kind in ("key", "value")]
    new, total = {0: "batch", 1: "sequence"}, {0: "batch", 1: "total_sequence"}
    input_axes = {"input_ids": new, "attention_mask": total, "position_ids": new}
    input_axes |= {f"past_key_values.{name}": {0: "batch", 2: "past_sequence"} for name in names}
    output_axes = {"logits": new} | {f"present.{name}": {0: "batch", 2: "total_sequence"} for name in names}
    shapes = list(input_axes.values())
    options = {"dynamic_shapes": (*shapes[:3], shapes[3:])} if dynamo else {"dynamic_axes": input_axes | output_axes}
    path.parent.mkdir(parents=True, exist_ok=True)
    with _quietly():
        torch.onnx.export(
            wrapper(model).eval(),
            (*inputs, past),
            path,
            input_names=list(input_axes),
            output_names=list(output_axes),
            dynamo=dynamo,
            **options,
        )
    return path


def genai_build(checkpoint, folder, precision, *options):
    """By onnxruntime-genai's builder, for the CPU. `precision` is "fp32" or "int4"."""
    import onnxruntime_genai.models

    builder = Path(next(iter(onnxruntime_genai.models.__path__)), "builder.py")
    arguments = ["-i", checkpoint, "-o", folder, "-c", folder / "cache", "-p", precision, "-e", "cpu"]
    arguments += ["--extra_options", "hf_token=false", *options]
    with (
        mock.patch.object(sys, "argv", ["", *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(builder.parent), *sys.path]),
        _quietly(),
    ):
        runpy.run_path(str(builder), run_name="__main__")
    return folder


def to_int4(path, destination):
    """By onnxruntime's quantiser, which rounds the weights of each MatMul in blocks of 32."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    with _quietly():
        quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True, accuracy_level=4)
        quantizer.process()
    onnx.save(quantizer.model.model, destination)
    return destination


@contextlib.contextmanager
def _quietly():
    lost = io.StringIO()
    with contextlib.redirect_stdout(lost), contextlib.redirect_stderr(lost), warnings.catch_warnings(action="ignore"):
        yield
