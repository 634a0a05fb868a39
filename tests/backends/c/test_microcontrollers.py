"""Exported C on a Cortex-M, in QEMU, and beside TFLite Micro."""

import functools

import numpy as np
import pytest

import span
from span import ops
from span.ops import quantized
from tests.support.c_target import SANITIZERS, run_exported
from tests.support.cortex_m import run_on_cortex_m
from tests.support.like_numpy import module_of, whole_numbers
from tests.support.matching import assert_matches, sample
from tests.support.micro_models import MODELS, Micro, load_for_micro, micro_path, varied_calls

pytestmark = pytest.mark.conformance


@functools.cache
def run_in_micro(name):
    mod, micro = load_for_micro(name), Micro(name)
    calls = varied_calls(mod, 100)
    return mod, calls, [micro(inputs) for inputs in calls], micro.arena_bytes()


@pytest.mark.parametrize("name", MODELS)
def test_less_memory_than_micro_and_the_same_bits(on_c, name, tmp_path):
    mod, calls, expected, micro_arena = run_in_micro(name)
    footprint = span.to_c(mod, tmp_path)
    assert footprint.ram <= micro_arena and footprint.weights <= micro_path(name).stat().st_size
    function = on_c.evaluate(mod)
    assert_matches([function.outputs_for(inputs, {}) for inputs in calls], expected)
    assert_matches(run_exported(mod, tmp_path, calls[:3], ["-DMODELSPAN_VECTORS=0", *SANITIZERS]), expected[:3])


@pytest.mark.parametrize("name", MODELS)
def test_the_same_bits_on_a_cortex_m4_in_integers_alone(name, tmp_path):
    mod, calls, expected, micro_arena = run_in_micro(name)
    run = run_on_cortex_m(mod, tmp_path, calls)
    assert_matches(run.outputs, expected)
    assert run.float_routines == [] and run.ram <= micro_arena
    assert name != "kws_dscnn_int8" or run.instructions <= 8_000_000


def test_the_states_of_the_svdf_model_too(tmp_path):
    """Its weights are scrambled, so its output is the same whatever it hears."""
    mod, micro = load_for_micro("keyword_svdf"), Micro("keyword_svdf", keep_tensors=True)
    nexts, calls, expected = mod.main.body.fields[1:], varied_calls(mod, 100), []
    for inputs in calls:
        micro(inputs)
        expected.append([micro.tensor(int(name.removeprefix("tensor_"))) for name in mod.state])
    assert len({states[0].tobytes() for states in expected}) == len(calls)
    showing = span.Module(span.Function(mod.main.params, span.Tuple([*nexts, *nexts])), state=mod.state)
    assert_matches(run_on_cortex_m(showing, tmp_path, calls).outputs, expected)


@pytest.mark.parametrize("processor", ["cortex-m0", "cortex-m3", "cortex-m4"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_layers_of_odd_sizes_with_and_without_dsp_instructions(processor, dtype, tmp_path):
    zero = 0 if dtype == "int8" else 121
    encodings = {"input": (0.02, zero + 5), "output": (0.11, zero - 9), "weight_zero_point": zero}

    def layer(op, x, *shape, **attrs):
        bias = whole_numbers(shape[0], dtype="int32", low=-999, high=999)
        operands = whole_numbers(*shape, dtype=dtype), sample(shape[0], low=0.001, high=0.004), bias
        return op(x, *map(span.const, operands), **encodings, **attrs)

    def build(x):
        first = layer(quantized.quantized_conv, x, 7, 12, 3, 2, padding="same", strides=(1, 2))
        second = layer(quantized.quantized_conv, first, 7, 1, 3, 5, padding="same", groups=7, dilations=(2, 1))
        wide = layer(quantized.quantized_linear, ops.reshape(second, [5, 35]), 9, 35, dtype="int16")
        return [first, second, wide]

    inputs = [whole_numbers(1, 5, 9, 12, dtype=dtype)]
    mod = module_of(build, inputs)
    run = run_on_cortex_m(mod, tmp_path, [inputs], [f"-mcpu={processor}", "-Os"])
    assert_matches(run.outputs, [span.run(mod, inputs)])
    assert run.float_routines == []


def test_the_measures_themselves(tmp_path):
    def build(x):
        return ops.while_loop(lambda y: ops.less(y, 100_000), lambda y: [y + 1], [ops.cast(x * 0.5, "int32")])

    run = run_on_cortex_m(module_of(build, [sample()]), tmp_path, [[np.float32(0)]])
    assert "__aeabi_fmul" in run.float_routines
    # Each round runs the same few instructions, and the rest of the call takes next to none.
    assert 4 <= run.instructions / 100_000 <= 40 and run.instructions % 100_000 < 400
