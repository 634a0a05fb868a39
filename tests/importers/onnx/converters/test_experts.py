import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    check_node,
    check_refused,
    integers,
)

MS = "com.microsoft::"
EXPERTS, HIDDEN, INNER = 4, 32, 64
X, LOGITS = sample(2, 3, HIDDEN), sample(6, EXPERTS)
SWIGLU = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}
ACTIVATIONS = [
    *({"k": 2, "activation_type": name} for name in ("relu", "gelu", "silu", "identity")),
    {**SWIGLU, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.7},
]


def layers(attrs):
    return (2 * INNER if attrs.get("swiglu_fusion") else INNER, HIDDEN), (HIDDEN, INNER)


def float_experts(attrs):
    return [x for shape in layers(attrs) for x in (sample(EXPERTS, *shape) * 0.3, sample(EXPERTS, shape[0]))]


def packed_experts(attrs, bits=4, block=0):
    operands = []
    for outputs, inputs in layers(attrs):
        scales = sample(EXPERTS, outputs, *[inputs // block] if block else []) / 2**bits
        operands += Fixed(integers(EXPERTS, outputs, inputs * bits // 8)), Fixed(scales), sample(EXPERTS, outputs)
    return operands


@pytest.mark.parametrize("attrs", ACTIVATIONS)
@pytest.mark.parametrize("normalize", [0, 1])
def test_activations_and_routing(attrs, normalize):
    check_node(MS + "MoE", X, LOGITS, *float_experts(attrs), normalize_routing_weights=normalize, **attrs)
    check_node(MS + "QMoE", X, LOGITS, *packed_experts(attrs), normalize_routing_weights=normalize, **attrs)


def test_experts_that_tie():
    check_node(MS + "MoE", X, LOGITS.round(), *float_experts(SWIGLU), **SWIGLU)
    check_node(MS + "QMoE", X, LOGITS.round(), *packed_experts(SWIGLU), **SWIGLU)


# With blocks of 8-bit weights, or longer ones of 2-bit weights, the kernel rounds the activations too.
@pytest.mark.parametrize(("bits", "block"), [(2, 0), (2, 16), (4, 0), (4, 16), (8, 0)])
def test_zero_points_and_blocks(bits, block):
    zero_points = [
        Fixed(integers(EXPERTS, n, -(-k // block * bits // 8)) if block else integers(EXPERTS, n * bits // 8))
        for n, k in layers(SWIGLU)
    ]
    operands = *packed_experts(SWIGLU, bits, block), None, None, None, *zero_points
    mod = check_node(MS + "QMoE", X, LOGITS, *operands, expert_weight_bits=bits, block_size=block or None, **SWIGLU)
    assert op_names(mod).count("dequantize") == 2


@pytest.mark.parametrize("normalize", [0, 1])
def test_shares_from_another_tensor_than_the_choice(normalize):
    operands = *packed_experts(SWIGLU), *[None] * 6, sample(6, EXPERTS, seed=3)
    check_node(MS + "QMoE", X, LOGITS, *operands, normalize_routing_weights=normalize, **SWIGLU)


@pytest.mark.parametrize("attrs", [{"use_sparse_mixer": 1}, {"swiglu_fusion": 2}, {"quant_type": "fp4"}])
def test_what_only_a_gpu_runs_is_refused(attrs):
    check_refused(next(iter(attrs)), MS + "QMoE", X, LOGITS, *packed_experts(SWIGLU), **SWIGLU | attrs)
