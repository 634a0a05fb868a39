"""What takes RAM and flash, and that the values are still right."""

import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import span
from importers import from_onnx
from span import ops
from span.ir.op import get_op
from span.ops import quantized
from tests.support.c_target import compile_c, run_exported
from tests.support.like_numpy import check_like_numpy, module_of, whole_numbers
from tests.support.matching import assert_matches, sample

ENCODINGS = {"input": (0.02, 5), "output": (0.11, -9)}


def footprint(build, inputs, folder):
    return span.to_c(module_of(build, inputs), folder)


def int8_conv(x, features, size=3, seed=0, **attrs):
    weight = whole_numbers(features, x.shape[-1] // attrs.get("groups", 1), size, size, dtype="int8", seed=seed)
    scales, bias = sample(features, low=0.001, high=0.004), whole_numbers(features, dtype="int32", low=-999, high=999)
    operands = map(span.const, (weight, scales, bias))
    return quantized.quantized_conv(x, *operands, padding="same", **ENCODINGS, **attrs)


def test_the_arena_is_reused(tmp_path):
    def build(x):
        for _ in range(20):
            x = ops.relu(x @ span.const(sample(32, 32)))
        return x

    assert footprint(build, [sample(8, 32)], tmp_path).arena == 2 * 8 * 32 * 4


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.conv(x, span.const(sample(5, 8, 3, 3)), padding=2, channels_last=True),
        lambda x: ops.conv_transpose(x, span.const(sample(8, 5, 3, 3)), strides=2, channels_last=True),
        lambda x: ops.max_pool(x, window=3, padding="same", channels_last=True),
        lambda x: ops.argmax_pool(x, window=3, padding="same", channels_last=True),
    ],
)
def test_a_window_needs_no_padded_copy(build, tmp_path):
    assert footprint(build, [sample(1, 9, 11, 8)], tmp_path).arena <= 16


@pytest.mark.parametrize(("fill", "arena"), [([5], 16), ([4], 1024), ([], 1024)])
def test_a_convolution_absorbs_padding_with_its_zero_point(on_c, fill, arena, tmp_path):
    def build(x):
        weight, padded = (
            span.const(whole_numbers(3, 8, 3, 3, dtype="int8")),
            ops.pad(x, [0, 0, 1, 0], [0, 1, 2, 0], *fill),
        )
        return quantized.quantized_conv(padded, weight, span.const(0.002), strides=2, **ENCODINGS)

    x = whole_numbers(1, 7, 13, 8, dtype="int8")
    assert footprint(build, [x], tmp_path).arena == arena
    check_like_numpy(on_c, build, x)


def test_a_residual_block_takes_two_tensors_of_bytes(on_c_tiles, tmp_path):
    def build(x):
        skipped = int8_conv(x, 16)
        deep = int8_conv(int8_conv(skipped, 16, groups=16), 16, size=1)
        total = quantized.quantized_add(skipped, deep, left=(0.11, -9), right=(0.2, 3), output=(0.3, 0))
        curved = quantized.quantized_activation(total, function="hard_swish", input=(0.3, 0), output=(0.2, -70))
        return int8_conv(curved, 7, strides=2)

    x = whole_numbers(1, 8, 16, 4, dtype="int8")
    assert footprint(build, [x], tmp_path).arena == 2 * 8 * 16 * 16
    assert "double" not in (source := (tmp_path / "model.c").read_text()) and "float " not in source
    check_like_numpy(on_c_tiles, build, x)


def test_two_layers_read_one_tensor_of_bytes(tmp_path):
    def build(x):
        shared = int8_conv(x, 16)
        return [int8_conv(shared, 8), int8_conv(shared, 8, seed=1)]

    assert footprint(build, [whole_numbers(1, 8, 16, 4, dtype="int8")], tmp_path).arena == 8 * 16 * 16


def test_a_result_takes_the_place_of_an_operand_that_is_not_needed_again(on_c, tmp_path):
    def build(x):
        y = ops.exp(x)
        for _ in range(3):
            y = y / ops.reduce_max(y, axes=[0], keepdims=True) + 1
        return ops.reduce_sum(y * ops.reduce_min(y), axes=[0])

    assert footprint(build, [sample(64, 16)], tmp_path).arena < 1.1 * 64 * 16 * 4
    check_like_numpy(on_c, build, sample(64, 16))


def test_no_result_overwrites_what_is_still_read(on_c_tiles):
    def build(x, odd):
        weight, fixed = span.const(sample(16, 16)), ops.exp(x)
        y, z, w = ops.tanh(x), ops.sin(x), ops.cos(odd)
        skipped = ops.cumsum(odd, axis=1)

        def body(done, total):
            return [done + 1, ops.cumsum(ops.cumsum(fixed * 2, axis=0) + total, axis=1) / 99]

        looped = ops.while_loop(lambda done, _: ops.less(done, 3), body, [span.const(0), x])[1]
        results = [y + y.mT, z @ weight + z, w @ span.const(sample(19, 19)) + skipped, looped]
        return [ops.cumsum(result, axis=0) for result in results]

    check_like_numpy(on_c_tiles, build, sample(16, 16), sample(11, 19))


def delay_lines(checked):
    """Six layers, each with a state that it shifts along."""
    x = span.var("x", (1, 64))
    states, nexts, y = [span.var(f"past{number}", (16, 64)) for number in range(6)], [], x
    for past in states:
        nexts.append(ops.concat([ops.slice_axis(past, 0, 1), y]))
        y = ops.reduce_sum(nexts[-1], axes=[0], keepdims=True) / 4
    if checked:
        y = get_op("after")(get_op("check")(ops.less(ops.reduce_max(y), 99), message="too large"), y)
    state = {past.name: span.State(past.type, sample(16, 64)) for past in states}
    return span.Module(span.Function([x, *states], span.Tuple([y, *nexts])), state=state)


def test_a_state_changes_as_soon_as_it_is_no_longer_read(on_c, tmp_path):
    mod, calls = delay_lines(checked=False), [[sample(1, 64, seed=seed)] for seed in range(3)]
    assert span.to_c(mod, tmp_path).arena == 2 * 16 * 64 * 4  # That of a layer and of the next, and not all six.
    reference = span.create_executor("vm", mod).evaluate()
    assert_matches(run_exported(mod, tmp_path, calls, []), [[reference(*inputs)] for inputs in calls])


def run_main(folder, statements):
    opening = '#include <stdio.h>\n#include <string.h>\n#include "model.h"\nstatic model_arena arena;\n'
    (folder / "main.c").write_text(f"{opening}int main(void) {{ {statements} }}\n")
    compile_c(folder, "main.c", "model.c", "model_weights.c", "-o", "main", "-lm")
    return list(map(int, subprocess.run([folder / "main"], capture_output=True, check=True).stdout.split()))


def test_a_failure_leaves_every_state_as_it_was(on_c, tmp_path):
    span.to_c(delay_lines(checked=True), tmp_path)
    statements = """
        static model_state state, before;
        float x[64] = {1e9f}, y[64];
        model_reset(&state), model_reset(&before);
        printf("%d ", model_run(&arena, &state, x, y));
        printf("%d", memcmp(&state, &before, sizeof state));"""
    assert run_main(tmp_path, statements) == [1, 0]


def test_the_footprint_is_what_the_compiler_finds(on_c, tmp_path):
    x, flag, total = span.var("x", (3, 70)), span.var("flag", (3,), "int8"), span.var("total", (1,), "float64")
    y = ops.softmax(x @ span.const(sample(70, 90)) + span.const(sample(90)), axis=1)
    state = {"flag": span.State(flag.type, np.int8([1, 2, 3])), "total": span.State(total.type, np.zeros(1))}
    mod = span.Module(span.Function([x, flag, total], span.Tuple([y, -flag, total + 1])), state=state)
    found = span.to_c(mod, tmp_path)
    assert run_main(tmp_path, 'printf("%zu %zu", sizeof arena, sizeof(model_state));') == [found.arena, found.state]
    symbols = subprocess.run(["nm", "-S", tmp_path / "main"], capture_output=True, text=True, check=True).stdout
    assert found.weights == sum(int(line.split()[1], 16) for line in symbols.splitlines() if "model_weight" in line)
    assert found.ram == found.arena + 16 + 4 * (3 * 70 + 3 * 90)


def test_quantised_weights_stay_bytes(tmp_path):
    def build(x):
        stored = span.const(whole_numbers(24, 3, 3, 40, dtype="int8"))
        weight = ops.dequantize(stored, span.const(sample(24)), span.const(np.zeros(24, "int8")))
        return ops.conv(x, ops.transpose(weight, perm=[0, 3, 1, 2]))

    found = footprint(build, [sample(1, 40, 5, 5)], tmp_path)
    assert found.arena < 1024 and found.weights < 24 * 3 * 3 * 40 + 256


def packed_table(form, bits, rows, length):
    """Integers of that many bits, as TFLite and ONNX store them."""
    if form == "dtype":
        values = whole_numbers(rows, length, dtype="int8", low=-(2 ** (bits - 1)), high=2 ** (bits - 1) - 1)
        return span.const(values.astype(getattr(ml_dtypes, f"int{bits}")))
    packed = span.const(whole_numbers(rows * length * bits // 8, dtype="uint8"))
    return quantized.unpack_bits(packed, shape=[rows, length], bits=bits, signed=form == "signed")


@pytest.mark.parametrize(("form", "bits"), [("signed", 4), ("unsigned", 4), ("signed", 2), ("dtype", 4)])
@pytest.mark.parametrize(("length", "block"), [(96, 32), (100, 0)])
def test_packed_weights_stay_packed(on_c, form, bits, length, block, tmp_path):
    def build(x, chosen):
        stored = packed_table(form, bits, 40, length)
        grid = (40, length // block) if block else (40,)
        zero_points = span.const(whole_numbers(*grid, dtype="int8", low=0, high=1).astype(stored.dtype))
        weight = ops.dequantize(stored, span.const(sample(*grid)), zero_points, axis=int(bool(block)), block_size=block)
        return [ops.linear(x, weight), ops.gather(weight, chosen, axis=0)]

    inputs = sample(2, length), np.int32([39, 0, -7])
    found = footprint(build, inputs, tmp_path)
    # The product and the look-up each have the table in their own order, with a scale and a zero point for each block.
    assert found.arena <= 16 and found.weights <= 2 * (40 * length * bits // 8 + 5 * 120) + 160
    check_like_numpy(on_c, build, *inputs)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_onnxruntimes_four_bit_product_takes_no_more_than_its_weights(on_c_tiles, dtype, tmp_path):
    stored = {"w": whole_numbers(300, 4, 16, dtype="uint8"), "scales": sample(1200, dtype=dtype)}
    stored["zero_points"] = whole_numbers(600, dtype="uint8")
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    nodes = [
        helper.make_node("Cast", ["scales"], ["wide"], to=onnx.TensorProto.FLOAT),
        helper.make_node(
            "MatMulNBits", ["x", "w", "wide", "zero_points"], ["y"], domain="com.microsoft", K=128, N=300, block_size=32
        ),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, n]) for name, n in [("x", 128), ("y", 300)])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    mod, _ = from_onnx(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights), opset_imports=opsets))
    found = span.to_c(mod, tmp_path)
    # Zero points alone are widened, to a byte each.
    assert found.arena <= 16 and found.weights <= sum(array.nbytes for array in stored.values()) + 600 + 16
    assert_matches(on_c_tiles.run(mod, [sample(2, 128)]), span.run(mod, [sample(2, 128)]))


def test_packed_weights_in_other_places(on_c_tiles, tmp_path):
    def build(x, image, gain):
        stored, zero = packed_table("signed", 4, 24, 64), span.const(0, "int8")
        rows = ops.dequantize(stored, span.const(sample(3, 64)), zero, block_size=8)
        turned = ops.dequantize(
            packed_table("signed", 2, 64, 24), span.const(sample(64, 3)), zero, axis=1, block_size=8
        )
        filters = ops.reshape(packed_table("signed", 4, 20, 8 * 9), [20, 8, 3, 3])
        picture = ops.reshape(ops.cast(stored, "int32"), [1, 8, 12, 16])
        return [
            *(x @ rows, x @ turned.mT, ops.linear(x @ rows, ops.cast(stored, "float32") * gain)),
            quantized.quantized_conv(image, filters, span.const(0.01), padding="same", **ENCODINGS),
            ops.conv(picture, ops.cast(ops.transpose(image, perm=[1, 3, 0, 2]), "int32"), padding=1),
        ]

    check_like_numpy(on_c_tiles, build, sample(3, 24), whole_numbers(1, 5, 7, 8, dtype="int8"), sample())


def test_the_gates_of_an_integer_lstm_need_no_table(on_c, tmp_path):
    def build(x):
        cases = [("gate_sigmoid", 12), ("gate_tanh", 12), ("gate_tanh", 9), ("gate_tanh", 15)]
        gate = quantized.quantized_activation
        return [gate(x, function=name, input=(2.0**-bits, 0), output=(2.0**-15, 0)) for name, bits in cases]

    every = np.arange(-32768, 32768, dtype=np.int16)
    assert footprint(build, [every], tmp_path).weights == 0
    check_like_numpy(on_c, build, every)
