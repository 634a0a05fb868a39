"""Language models as onnxruntime-genai's builder writes them, over a prompt and the steps after it."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import span
from tests.support.matching import assert_matches
from tests.support.onnx_models import integers, run_in_onnxruntime

pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore")]

HEAD, WINDOW = 16, 4
SIZES = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "head_dim": HEAD,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
# The family, its precision, the rest of its configuration, and an operator that it is here for.
MODELS = [
    ("Llama", "int4", {}, "MatMulNBits"),
    ("Qwen3", "fp32", {}, "GroupQueryAttention"),
    ("Gemma2", "int4", {"sliding_window": WINDOW}, "GatherBlockQuantized"),
    ("GptOss", "fp32", {"sliding_window": WINDOW, "num_local_experts": 4, "num_experts_per_tok": 2}, "MoE"),
]


def built(folder, family, precision, config, monkeypatch):
    builder = Path(next(iter(pytest.importorskip("onnxruntime_genai.models").__path__)), "builder.py")
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES, **config)
    getattr(transformers, f"{family}ForCausalLM")(config).save_pretrained(folder / "source")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder / "source")
    # By default the kernels would round the activations to 8 bits too.
    options = ["hf_token=false", "int4_accuracy_level=0", "accuracy_level=0"]
    folders = ["-i", folder / "source", "-o", folder / "built", "-c", folder / "cache"]
    monkeypatch.setattr("sys.argv", ["", *map(str, folders), "-p", precision, "-e", "cpu", "--extra_options", *options])
    monkeypatch.syspath_prepend(builder.parent)
    runpy.run_path(str(builder), run_name="__main__")
    return folder / "built" / "model.onnx"


@pytest.mark.parametrize(("family", "precision", "config", "operator"), MODELS, ids=[model[0] for model in MODELS])
def test_logits_with_each_sides_own_cache(tmp_path, monkeypatch, family, precision, config, operator):
    path = built(tmp_path, family, precision, config, monkeypatch)
    mod = span.load(path)
    assert f"com.microsoft::{operator}" in {expr.span.origins[0].op_type for expr in mod.exprs() if expr.span}
    lengths = {name: WINDOW + 2 if "sliding" in str(x.shape) else 0 for name, x in mod.inputs.items() if "past" in name}
    ours = theirs = {name: np.zeros((1, 2, length, HEAD), "float32") for name, length in lengths.items()}
    total = 0
    for length in (7, 1, 2, 1):
        total += length
        tokens = integers(1, length, dtype="int64", low=3, high=128, seed=total)
        step = {"input_ids": tokens, "attention_mask": np.ones((1, total), "int64")}
        actual, expected = span.run(mod, step | ours), run_in_onnxruntime(path, step | theirs)
        assert_matches(actual[0], expected[0])
        names = [name.replace("present", "past_key_values") for name in list(mod.outputs)[1:]]
        ours, theirs = (dict(zip(names, results[1:], strict=True)) for results in (actual, expected))
