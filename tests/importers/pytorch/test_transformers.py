"""Architectures from `transformers`, built from small configs, and three with their published weights."""

import copy

import pytest
import torch

import span
from importers import from_pytorch
from importers.pytorch.eager.nesting import leaves
from tests.support.importing import check_import
from tests.support.matching import MODEL
from tests.support.pytorch_checks import arrays, tensor

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore")]

WIDTHS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 37}
TEXT = {**WIDTHS, "vocab_size": 99, "pad_token_id": 1}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
GPT = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 99}
SIDES = {
    f"{side}_{name}": n
    for side in ("encoder", "decoder")
    for name, n in [("layers", 1), ("attention_heads", 4), ("ffn_dim", 37)]
}
SEQ2SEQ = {**SIDES, "d_model": 32, "vocab_size": 99, "pad_token_id": 1}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 37, "num_layers": 2, "num_heads": 4, "vocab_size": 99}
VIT = {**WIDTHS, "image_size": 32, "patch_size": 8}
WAVE = {
    **WIDTHS,
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}


def text(batch=2, length=9):
    ids = torch.randint(3, 99, (batch, length), generator=torch.Generator().manual_seed(length))
    mask = torch.ones_like(ids)
    mask[-1, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def translation():
    return {**text(), "decoder_input_ids": text(2, 5)["input_ids"]}


def image(side=32):
    return {"pixel_values": tensor(2, 3, side, side)}


def wave():
    return {"input_values": tensor(2, 403)}


ARCHITECTURES = {
    "bert": (TEXT, text),
    "roberta": (TEXT, text),
    "distilbert": ({"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 37, "vocab_size": 99}, text),
    "albert": ({**TEXT, "embedding_size": 16}, text),
    "electra": ({**TEXT, "embedding_size": 16}, text),
    "mpnet": (TEXT, text),
    "deberta-v2": ({**TEXT, "relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}, text),
    "modernbert": ({**TEXT, "local_attention": 4}, text),
    "gpt2": (GPT, text),
    "gptj": ({**GPT, "rotary_dim": 4}, text),
    "gpt_neox": (TEXT, text),
    "opt": ({**TEXT, "ffn_dim": 37, "word_embed_proj_dim": 32}, text),
    "bloom": ({"hidden_size": 32, "n_layer": 2, "n_head": 4, "vocab_size": 99}, text),
    "llama": (DECODER, text),
    "mistral": ({**DECODER, "sliding_window": 4}, text),
    "mixtral": ({**DECODER, "intermediate_size": 36, "num_local_experts": 4}, text),
    "qwen3": (DECODER, text),
    "gemma2": ({**DECODER, "sliding_window": 4}, text),
    "phi": (TEXT, text),
    "t5": (T5, translation),
    "bart": (SEQ2SEQ, translation),
    "marian": ({**SEQ2SEQ, "decoder_start_token_id": 2}, translation),
    "pegasus": (SEQ2SEQ, translation),
    "vit": (VIT, image),
    "dinov2": (VIT, lambda: image(48)),
    "beit": ({**VIT, "use_relative_position_bias": True}, image),
    "clip_vision_model": (VIT, image),
    "swin": ({"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 3}, image),
    "resnet": ({"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]}, image),
    "convnext": ({"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 2], "layer_scale_init_value": 1.0}, image),
    "segformer": ({"hidden_sizes": [8, 8, 10, 16], "depths": [1, 1, 1, 1]}, lambda: image(64)),
    "wav2vec2": (WAVE, wave),
    "hubert": (WAVE, wave),
    "whisper": (
        {**SEQ2SEQ, "num_mel_bins": 7, "max_source_positions": 15},
        lambda: {"input_features": tensor(2, 7, 30), "decoder_input_ids": text(2, 5)["input_ids"]},
    ),
    "audio-spectrogram-transformer": (
        {**WIDTHS, "max_length": 40, "num_mel_bins": 26},
        lambda: {"input_values": tensor(2, 40, 26)},
    ),
}


def build(name, use_cache=False):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name][0])
    config.use_cache = use_cache
    model = transformers.AutoModel.from_config(config).eval()
    # Biases start at zero and scales at one, which would hide a converter that dropped them.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.1
    return model


def check_model(model, *input_sets, dynamic_shapes=None):
    program = torch.export.export(model, (), input_sets[0], dynamic_shapes=dynamic_shapes)
    imports = {spans: from_pytorch(program, spans=spans) for spans in (True, False)}
    for inputs in input_sets:
        with torch.no_grad():
            expected = arrays(model(**inputs))
        mod = check_import(lambda spans: imports[spans], arrays(inputs), expected, MODEL)
    return mod


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(name):
    mod = check_model(build(name), ARCHITECTURES[name][1]())
    assert next(iter(mod.outputs)) == "last_hidden_state"
    assert not mod.state


@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "gpt2", "llama", "qwen3"])
def test_dynamic_batch_and_length(name):
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=256)}
    mod = check_model(build(name), text(), text(3, 17), text(1, 4), dynamic_shapes=dict.fromkeys(text(), sizes))
    assert mod.outputs["last_hidden_state"].shape == ("batch", "length", 32)


def check_eagerly(model, inputs):
    # This call comes first, since BEiT computes a table in its first call and only reads it in later ones.
    with torch.no_grad():
        expected = arrays([tensor for _, tensor in leaves(model(**copy.deepcopy(inputs)))])
    imports = {on: from_pytorch(model, example_inputs=inputs, capture="eager", spans=on) for on in (True, False)}
    given = arrays([tensor for _, tensor in leaves(inputs)])
    return check_import(lambda spans: imports[spans], given, expected, MODEL)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture_captured_eagerly(name):
    """As it is: a decoder returns its cache, which torch.export cannot take."""
    mod = check_eagerly(build(name, use_cache=True), ARCHITECTURES[name][1]())
    assert next(iter(mod.outputs)) == "last_hidden_state"


@pytest.mark.parametrize("name", ["bert", "llama", "t5", "beit"])
def test_an_export_is_true_to_the_real_call(name):
    """The library makes its masks in another way while it is exported."""
    report = span.compare(build(name), inputs=ARCHITECTURES[name][1]())
    assert report.ok and "does not export" not in str(report), report


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2"])
def test_a_step_of_decoding_captured_eagerly(name):
    model = build(name, use_cache=True)
    with torch.no_grad():
        cache = model(text()["input_ids"]).past_key_values
    mod = check_eagerly(model, {"input_ids": text(2, 1)["input_ids"], "past_key_values": cache})
    assert "past_key_values_layers_1_keys" in mod.inputs
    assert any(name.endswith(".layers.1.keys") for name in mod.outputs)


def published(kind, name, **options):
    try:
        return kind.from_pretrained(name, **options).eval()
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def test_distilgpt2():
    model = published(transformers.AutoModelForCausalLM, "distilbert/distilgpt2", use_cache=False)
    mod = check_model(model, text())
    assert sum(weight.shape == (50257, 768) for weight in mod.params.values()) == 1


def test_resnet50():
    check_model(published(transformers.AutoModelForImageClassification, "microsoft/resnet-50"), image(224))


def test_whisper_encoder():
    encoder = published(transformers.WhisperModel, "openai/whisper-tiny").encoder
    check_model(encoder, {"input_features": tensor(1, 80, 3000)})
