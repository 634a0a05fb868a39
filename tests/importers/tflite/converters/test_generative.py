"""Against LiteRT where it has a kernel, and else against the PyTorch code that litert-torch lowers to the operator."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import span
from importers import from_tflite
from tests.support.importing import check_calls, check_import, op_names
from tests.support.matching import sample
from tests.support.tflite_building import Graph, Tensor, apply, build, check, constant, fed_values, feed
from tests.support.tflite_reference import Reference


def custom(op_type, *inputs, out=None, **options):
    return apply(op_type, *inputs, out=out, custom=bytes(flexbuffers.Dumps(options)))


def check_with_genai_kernels(results, calls=None):
    genai = pytest.importorskip("ai_edge_litert.pywrap_genai_ops")
    content = build(results)
    reference = Reference(content, registerers=[genai.GenAIOpsRegisterer])
    calls = [(inputs, reference(inputs)) for inputs in calls or [fed_values(results)]]
    return check_calls(lambda **options: from_tflite(content, **options), calls)


@pytest.mark.parametrize(("key_heads", "options"), [(4, {}), (2, {"scale": 0.7}), (1, {})])
def test_attention(key_heads, options):
    """With several heads of keys, the kernel is right only for one query at a time."""
    genai = pytest.importorskip("ai_edge_litert.pywrap_genai_ops")
    queries, masks = sample(1, 3, 4, 8), sample(1, 1, 3, 5)
    key, value = sample(1, 5, key_heads, 8), sample(1, 5, key_heads, 8, seed=1)

    def attention(rows):
        inputs = [queries[:, rows], key, value, masks[:, :, rows]]
        out = Tensor(shape=inputs[0].shape)
        return build(custom("odml.scaled_dot_product_attention", *map(feed, inputs), out=out, **options)), inputs

    singles = map(attention, [[0], [1], [2]])
    expected = [Reference(content, registerers=[genai.GenAIOpsRegisterer])(inputs)[0] for content, inputs in singles]
    content, inputs = attention([0, 1, 2])
    mod = check_import(lambda **more: from_tflite(content, **more), inputs, [np.concatenate(expected, 1)])
    assert "attention" in op_names(mod)


@pytest.mark.parametrize("positions", [[1, 2, 4], [3, 4, 0], [2, 2, 5], [4, 1, 5]])
def test_a_cache_that_is_passed_in(positions):
    caches, entries = ([feed(sample(1, length, 2, 3, seed=seed)) for seed in range(2)] for length in (6, 3))
    results = [Tensor(shape=(1, 6, 2, 3)) for _ in range(2)]
    check_with_genai_kernels(
        custom("odml.update_external_kv_cache", *caches, feed(np.int32(positions)), *entries, out=results)
    )


def test_a_cache_that_is_state_slides_on_when_it_is_full():
    def inputs(start):
        return [np.int64([start, start + 1]), sample(1, 2, 2, 3, seed=start), -sample(1, 2, 2, 3, seed=start)]

    results = [Tensor(shape=(1, 5, 2, 3)) for _ in range(2)]
    custom("odml.update_kv_cache", *map(feed, inputs(0)), out=results, kv_cache_max=5, num_layers=2, layer_index=1)
    function = span.create_executor(
        "vm", check_with_genai_kernels(results, list(map(inputs, [0, 2, 4, 5, 8])))
    ).evaluate()
    function(*inputs(4))
    with pytest.raises(span.SpanError, match="outside the cache's window"):
        function(*inputs(0))


@pytest.mark.parametrize(("shape", "size"), [((3, 16), 16), ((1, 3, 24), 8), ((2, 512), 256), ((2, 3), 1)])
def test_hadamard_rotation(shape, size):
    options = {"hadamard_size": size, "random_binary_vector": [1] * size}
    check(
        custom("aeq.hadamard_rotation", feed(sample(*shape)), out=Tensor(shape=shape), **options), kernels="optimized"
    )


def test_a_hadamard_rotation_with_signs_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="signs must all be 1"):
        from_tflite(
            build(custom("aeq.hadamard_rotation", feed(sample(3, 2)), hadamard_size=2, random_binary_vector=[1, -1]))
        )


def test_a_random_composite_draws_anew_though_its_decomposition_is_a_constant():
    frozen = Graph([constant(sample(40, 5))], [Tensor("int32", shape=[2])])
    options = {"name": "odml.random_uniform", "decomposition_subgraph_index": frozen}
    mod, _ = from_tflite(build(apply("STABLEHLO_COMPOSITE", [40, 5], out=Tensor(), **options)))
    (drawn,) = span.run(mod, [])
    assert op_names(mod)[-1] == "random_uniform" and drawn.shape == (40, 5) and 0 <= drawn.min() < drawn.max() < 1


def check_converted(function, *inputs):
    torch, litert_torch = pytest.importorskip("torch"), pytest.importorskip("litert_torch")

    class Net(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    tensors = tuple(map(torch.from_numpy, inputs))
    content = bytes(litert_torch.convert(Net().eval(), tensors).model_content())
    expected = function(*tensors)
    expected = [x.numpy() for x in (expected if isinstance(expected, tuple) else [expected])]
    mod, _ = from_tflite(content)
    by_name = {mod.aliases[f"args_{at}"]: x for at, x in enumerate(inputs)}
    by_key = {mod.aliases[f"output_{at}"]: x for at, x in enumerate(expected)}
    check_import(lambda **options: from_tflite(content, **options), by_name, [by_key[name] for name in mod.outputs])
    return content


@pytest.mark.conformance
@pytest.mark.parametrize("weight_type", ["fp32", "int8"])
def test_mixture_of_experts(weight_type):
    torch, moe = pytest.importorskip("torch"), pytest.importorskip("litert_torch.generative.layers.moe")
    weights = [sample(*shape, seed=seed) for seed, shape in enumerate([(6, 4, 1, 8), (6, 4, 1, 8), (8, 4, 1, 6)])]
    options = {"num_experts": 4, "num_active_experts": 2, "model_dim": 8, "hidden_dim": 6, "weight_type": weight_type}
    if weight_type == "int8":
        scales = [torch.from_numpy(sample(len(w), 4, 1, 1, low=0.005, high=0.01)) for w in weights]
        options |= dict(zip(["ff_gate_scale", "ff1_scale", "linear_scale"], scales, strict=True))
        weights = [np.int8(w * 127) for w in weights]
    constants = list(map(torch.from_numpy, [*weights, sample(1, 1, 1, 4)]))
    inputs = sample(1, 3, 8), sample(1, 3, 2), np.int32([[[0, 3], [2, 1], [3, 2]]])
    assert b"num_active_experts" in check_converted(
        lambda *args: moe.moe_experts(*args, *constants, **options), *inputs
    )


@pytest.mark.conformance
def test_the_gated_delta_rule():
    rule = pytest.importorskip("litert_torch.generative.export_hf.model_ext.qwen3_5.gated_delta_rule")
    shapes = (2, 2, 5, 3), (2, 2, 5, 3), (2, 4, 5, 6), (2, 4, 5), (2, 4, 5), (2, 4, 3, 6)
    inputs = [sample(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert b"gated_delta_update" in check_converted(rule.gated_delta_update, *inputs)
    assert b"gdn_tril_inv" in check_converted(rule.gdn_tril_inv, np.tril(sample(2, 3, 6, 6), -1))


@pytest.mark.conformance
def test_the_composites_of_a_language_model():
    torch = pytest.importorskip("torch")
    layers = pytest.importorskip("litert_torch.generative.layers.normalization")
    from litert_torch.generative.export_hf.experimental.composites import runtime_batched_matmul, swiglu
    from litert_torch.generative.layers import scaled_dot_product_attention as sdpa

    def function(x, key, mask, settings):
        x = layers.rms_norm_with_hlfb(x, torch.full([8], 1.5), 1e-6, torch.ones(8))
        x = sdpa.scaled_dot_product_attention_with_hlfb(x, key, key * 2, 8, mask, softcap=3.0)
        return runtime_batched_matmul.runtime_bmm(x, x + 1, settings), swiglu.apply_swiglu(x)

    inputs = sample(1, 3, 4, 8), sample(1, 5, 2, 8), sample(1, 1, 3, 5), np.int32([[[[0, 3, 3, 0, 0, 0, 0]]]])
    content = check_converted(function, *inputs)
    assert all(b"odml." + name in content for name in (b"rms_norm", b"scaled_dot", b"runtime_bmm", b"swiglu"))
