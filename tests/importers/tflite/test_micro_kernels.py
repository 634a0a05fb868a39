"""`kernels="micro"`. The conformance tests hold it to the `tflite-micro` package, to the bit."""

import numpy as np
import pytest

import span
from importers import from_tflite
from span.ir.dtypes import is_float
from span.ops import quantized
from span.passes.constant_folding import fold_constants
from span.passes.legalization import legalize
from tests.support.matching import sample
from tests.support.shared_models import FOLDER
from tests.support.tflite_building import Tensor, apply, build, constant, fed_values, feed, packed, state
from tests.support.tflite_quantized import encoding, every, layer, noise
from tests.support.tflite_reference import MicroReference, Reference

SIGNED = ["int8", "int16"]
STRIDED = {"padding": "SAME", "stride_h": 2, "stride_w": 1}
# Many ordinary scales tell float32 from float64 in a kernel's constants, and powers of two make ties.
EXTENTS = [0.5, 1, 8, 64, *np.exp(sample(24, low=-1, high=4)).tolist()]
conformance = pytest.mark.conformance
signed = pytest.mark.parametrize("dtype", SIGNED)
ties = pytest.mark.parametrize("ties", [False, True], ids=["ordinary", "ties"])


def floats_at_run_time(mod):
    """The float ops that are left once the quantised ones are decomposed and the constants folded."""
    folded = fold_constants(legalize(mod, lambda call: call.op.name not in quantized.__all__))
    calls = [expr for expr in folded.exprs() if isinstance(expr, span.Call)]
    return [call.op.name for call in calls if isinstance(call.type, span.TensorType) and is_float(call.dtype)]


def check_file(content, calls):
    reference, (mod, _) = MicroReference(content), from_tflite(content, kernels="micro")
    function = span.create_executor("vm", mod).evaluate()
    for inputs in calls:
        for index, pair in enumerate(zip(function.outputs_for(inputs, {}), reference(inputs), strict=True)):
            np.testing.assert_array_equal(*pair, f"output {index}", strict=True)
    if not any(is_float(type_.dtype) for type_ in (*mod.inputs.values(), *mod.outputs.values())):
        assert floats_at_run_time(mod) == []


def check(outputs, calls=1):
    """Micro takes the results' shapes from the file, so they are written there first."""
    outputs = outputs if isinstance(outputs, list) else [outputs]
    for tensor, type_ in zip(outputs, from_tflite(build(outputs), kernels="micro")[0].outputs.values(), strict=True):
        tensor.shape = type_.shape
    check_file(build(outputs), [[np.roll(value, shift) for value in fed_values(outputs)] for shift in range(calls)])


def lstm(dtype="int8", cell_bits=11, time_major=False, cell_clip=1.5, coupled=False):
    def matrices(width, seed):
        return [constant(noise("int8", 6, width, seed=seed + gate), (0.004 + gate / 997, 0)) for gate in range(4)]

    biases = [noise("int16", 6, seed=gate).astype("int32" if dtype == "int8" else "int64") // 8 for gate in range(4)]
    groups = [matrices(7, 0), matrices(6, 4), [None] * 3, biases, [None] * 2]
    weights = [None if coupled and at == 0 else x for group in groups for at, x in enumerate(group)]
    hidden = encoding(dtype, 1.03, offset=6)
    x = feed(noise(dtype, *((5, 40) if time_major else (40, 5)), 7), encoding(dtype, 1.3))
    states = state((40, 6), dtype, hidden), state((40, 6), "int16", (2.0**-cell_bits, 0))
    inner = [*(Tensor("int16", (2**-12, 0), (0,)) for _ in range(4)), Tensor(dtype, hidden, (0,))]
    options = {"fused_activation_function": "TANH", "cell_clip": cell_clip, "time_major": time_major}
    operands = x, *weights, *states, *[None] * 4
    return apply("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, out=Tensor(dtype, hidden), intermediates=inner, **options)


def dense(divisor=4):
    """It divides 1, 3, -1 and -3."""
    x, weights = feed(np.int8([[1], [3], [-1], [-3]]), (1, 0)), constant(np.int8([[1]]), (1, 0))
    return apply("FULLY_CONNECTED", x, weights, None, out=Tensor("int8", (divisor, 0)))


def test_a_product_is_rounded_twice_where_litert_rounds_once():
    """1/4 is first rounded up to 1/2, and that to 1."""
    results = {
        kernels: span.run(from_tflite(build(dense()), kernels=kernels)[0], fed_values(dense()))[0].ravel().tolist()
        for kernels in ("litert", "micro")
    }
    assert results == {"litert": [0, 1, 0, -1], "micro": [1, 1, 0, -1]}


def test_no_float_is_left_at_run_time():
    x = feed(noise("int8", 2, 5, 7, 3), (0.1, 3))
    pooled = apply("AVERAGE_POOL_2D", x, filter_height=3, filter_width=2, **STRIDED)
    content = build([dense(3), lstm(), lstm(coupled=True), pooled, apply("TANH", x, out=Tensor("int8", (2**-7, 0)))])
    assert floats_at_run_time(from_tflite(content, kernels="micro")[0]) == []
    assert floats_at_run_time(from_tflite(content)[0])


def test_what_micro_cannot_run_keeps_literts_arithmetic():
    x = feed(every("uint8").reshape(1, 16, 16, 1), (0.05, 119))
    results = [apply(op_type, x, out=Tensor("uint8", (2**-7, 128))) for op_type in ("TANH", "RELU6")]
    content = build([*results, apply("SPACE_TO_BATCH_ND", x, [2, 3], [[0, 0], [0, 2]])])
    actual = span.run(from_tflite(content, kernels="micro")[0], [x.fed])
    np.testing.assert_equal(list(actual), Reference(content)([x.fed]))


def test_a_kernel_that_needs_floats_is_refused():
    content = build(apply("RESIZE_BILINEAR", feed(noise("uint8", 1, 2, 2, 1), (0.1, 3)), [3, 3]))
    with pytest.raises(span.UnsupportedOpError, match="TFLite Micro has no kernel"):
        from_tflite(content, kernels="micro")


def test_what_only_micro_runs_says_so():
    with pytest.raises(span.UnsupportedOpError, match='kernels="micro"'):
        from_tflite(build(apply("CUMSUM", feed(every("int8"), (0.1, 3)), 0)))


def test_other_kernels_are_refused():
    with pytest.raises(span.UsageError, match="not 'cmsis'"):
        from_tflite(build(dense()), kernels="cmsis")


@conformance
@pytest.mark.parametrize(
    "name", ["kws_dscnn_int8", "resnet8_int8", "micro_speech_lstm_int8", "keyword_svdf", "micro_wake_word_stream"]
)
def test_a_hundred_calls_of_a_published_model(name):
    path = FOLDER / "tflite" / f"{name}.tflite"
    if not path.exists():
        pytest.skip(f"needs {path.name} from the folder of public models (set MODELSPAN_MODELS)")
    (type_,) = span.load(path).inputs.values()
    shape = [size if isinstance(size, int) else 1 for size in type_.shape]
    # At full strength, noise saturates most outputs.
    check_file(path.read_bytes(), [[noise(type_.dtype, *shape, seed=seed) >> seed % 5] for seed in range(100)])


@conformance
@ties
@signed
@pytest.mark.parametrize("op_type", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"])
def test_convolutions(op_type, dtype, ties):
    depthwise = op_type[0] == "D"
    q, weights, bias, out = layer(dtype, *(((1, 3, 2, 8), 3) if depthwise else ((6, 3, 2, 4), 0)), ties)
    x = feed(noise(dtype, 2, 19, 23, 4), q)
    operands = ([2, 38, 23, 6], weights, x) if op_type[0] == "T" else (x, weights)
    check(apply(op_type, *operands, bias, out=out, **STRIDED, **({"depth_multiplier": 2} if depthwise else {})))


@conformance
@ties
@pytest.mark.parametrize(("dtype", "bias_dtype"), [("int8", "int32"), ("int16", "int32"), ("int16", "int64")])
@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("biased", [False, True])
def test_fully_connected(dtype, bias_dtype, axis, biased, ties):
    q, weights, bias, out = layer(dtype, (33, 7), axis, ties, bias_dtype)
    x, declared = feed(noise(dtype, 2001, 7), q), {"int32": 2, "int64": 4}[bias_dtype]
    check(apply("FULLY_CONNECTED", x, weights, bias if biased else None, out=out, quantized_bias_type=declared))


@conformance
def test_int4_weights():
    q, weights, bias, out = layer("int8", (5, 6), None, True)
    weights = packed(noise("int8", 5, 6) >> 4, 4, weights.q)
    check(apply("FULLY_CONNECTED", feed(noise("int8", 99, 6), q), weights, bias, out=out))


def encodings(dtype, extent, **options):
    """One for each of `EXTENTS`, times `extent`; powers of two where that one is."""
    return [encoding(dtype, extent * each, ties=isinstance(each, int) or each == 0.5, **options) for each in EXTENTS]


@conformance
@pytest.mark.parametrize(
    ("op_type", "dtype"),
    [(op_type, dtype) for op_type in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU") for dtype in SIGNED]
    + [("DIV", "int8")],
)
def test_arithmetic(op_type, dtype):
    a, b = noise(dtype, 211, 97), noise("int8" if op_type == "PRELU" else dtype, 97, seed=1)
    if op_type == "DIV":
        # For the smallest quotients the kernel shifts by more than 31 bits, which C leaves undefined.
        a[np.abs(a.astype(int) + 9) <= 16], b[b == 20] = 8, 21
    growth = {"MUL": 1, "PRELU": 0, "SQUARED_DIFFERENCE": 1, "DIV": -1}.get(op_type, 0)
    rights = encodings(b.dtype.name, 2.3, offset=20) if op_type != "PRELU" else [(0.0071, 3)] * len(EXTENTS)
    results = []
    for extent, left, right, out in zip(EXTENTS, encodings(dtype, 1.3), rights, encodings(dtype, 4.9), strict=True):
        out = Tensor(dtype, (out[0] * extent**growth, out[1]))
        results.append(apply(op_type, feed(a, left), feed(b, right), out=out))
    check(results)


@conformance
@signed
def test_batch_matmul(dtype):
    a, b = noise(dtype, 3, 41, 5), noise(dtype, 1, 67, 5)
    scales = zip(encodings(dtype, 1.3), encodings(dtype, 3.1, offset=5), strict=True)
    right = encoding(dtype, 2, offset=0)
    check([apply("BATCH_MATMUL", feed(a, q), feed(b, right), out=Tensor(dtype, out), adj_y=True) for q, out in scales])


@conformance
@pytest.mark.parametrize("op_type", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
def test_comparisons(op_type):
    a, b = feed(every("int8"), encoding("int8", 0.3)), feed(every("int8")[:, None], encoding("int8", 0.7, offset=3))
    check(apply(op_type, a, b, out="bool"))


@conformance
@pytest.mark.parametrize(
    ("op_type", "dtypes", "options"),
    [
        ("ABS", SIGNED, {}),
        ("ELU", ["int8"], {}),
        ("HARD_SWISH", ["int8"], {}),
        ("LEAKY_RELU", SIGNED, {"alpha": 0.3}),
        ("QUANTIZE", SIGNED, {}),
        ("RELU", SIGNED, {}),
        ("RELU6", SIGNED, {}),
        ("RSQRT", SIGNED, {}),
    ],
)
def test_activations_at_every_value(op_type, dtypes, options):
    for dtype in dtypes:
        operands = [feed(every(dtype, q[1] if op_type == "RSQRT" else None), q) for q in encodings(dtype, 1)]
        check([apply(op_type, x, out=Tensor(dtype, encoding(dtype, 4, offset=-40)), **options) for x in operands])


@conformance
@signed
def test_sigmoid_and_tanh_at_every_value(dtype):
    unit = (2**-15, 0) if dtype == "int16" else encoding(dtype, 0.5, offset=-128)
    huge = [(3.1, 0), (9.0, 5)] if dtype == "int8" else []
    operands = [feed(every(dtype), q) for q in encodings(dtype, 1) + huge]
    check([apply("LOGISTIC", x, out=Tensor(dtype, unit)) for x in operands])
    check([apply("TANH", x, out=Tensor(dtype, encoding(dtype, 1, offset=0))) for x in operands])


@conformance
@pytest.mark.parametrize(("dtype", "out"), [("int8", "int8"), ("int8", "int16"), ("int16", "int16")])
def test_softmax(dtype, out):
    result = (2**-15, 0) if dtype == "int16" else (1 / 256 ** np.dtype(out).itemsize, np.iinfo(out).min)
    x = noise(dtype, 401, 11)
    check([apply("SOFTMAX", feed(x, q), out=Tensor(out, result), beta=0.6) for q in encodings(dtype, 1)])


@conformance
def test_log_softmax_and_l2_normalization():
    operands = [feed(noise("int8", 401, 11), q) for q in encodings("int8", 1)]
    check([apply("LOG_SOFTMAX", x, out=Tensor("int8", (1 / 16, 127))) for x in operands])
    check(apply("L2_NORMALIZATION", operands[0], out=Tensor("int8", (1 / 128, 0))))


@conformance
@signed
@pytest.mark.parametrize("op_type", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pooling(op_type, dtype):
    x = feed(noise(dtype, 2, 3, 2, 301), encoding(dtype, 9))
    window = {"filter_height": 3, "filter_width": 2, "fused_activation_function": "RELU6"}
    check([apply(op_type, x, **window, **STRIDED | {"padding": padding}) for padding in ("SAME", "VALID")])


@conformance
@signed
@pytest.mark.parametrize("op_type", ["MEAN", "SUM"])
def test_reductions(op_type, dtype):
    x = feed(noise(dtype, 97, 2, 3, 20), encoding(dtype, 2))
    check([apply(op_type, x, axes, out=Tensor(dtype, q)) for q in encodings(dtype, 1) for axes in ([1, 2], [-1])])


@conformance
def test_running_totals_and_sums_of_many():
    a, b = (feed(noise("int8", 301, 4, seed=seed), encoding("int8", 0.5)) for seed in range(2))
    results = [Tensor("int8", q) for q in encodings("int8", 2)]
    check([apply("ADD_N", a, b, a, out=out) for out in results])
    check([apply("CUMSUM", a, 1, out=out, exclusive=at % 2, reverse=at % 3 == 0) for at, out in enumerate(results)])


@conformance
@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resize(flags):
    x = feed(noise("int8", 2, 9, 7, 5), encoding("int8", 1))
    op_types = "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"
    check([apply(op_type, x, size, **flags) for op_type in op_types for size in ([37, 5], [18, 28])])


@conformance
@ties
@pytest.mark.parametrize(
    ("old", "new"), [("int8", "uint8"), ("uint8", "int8"), ("int16", "int8"), ("int8", "int16"), ("int16", "int32")]
)
def test_requantize(old, new, ties):
    out = Tensor(new, encoding("int16" if new == "int32" else new, 4.7, ties, 11))
    check(apply("QUANTIZE", feed(every(old), encoding(old, 1.3, ties)), out=out))


@conformance
@signed
def test_to_and_from_floats(dtype):
    q = encoding(dtype, 4, ties=True)
    check(apply("QUANTIZE", feed(np.float32(np.arange(-600, 600) * q[0] / 4)), out=Tensor(dtype, q)))
    check(apply("DEQUANTIZE", feed(every(dtype), encoding(dtype, 1.3)), out="float32"))


@conformance
def test_padding():
    x = feed(noise("int8", 1, 3, 4, 2), encoding("int8", 1))
    check([apply("PAD", x, [[0, 0], [1, 2], [0, 1], [0, 0]]), apply("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 0], [0, 2]])])


@conformance
@signed
@pytest.mark.parametrize(("cell_bits", "time_major", "cell_clip"), [(10, False, 0), (12, True, 1.5), (15, False, 0.7)])
def test_lstm(dtype, cell_bits, time_major, cell_clip):
    check(lstm(dtype, cell_bits, time_major, cell_clip), calls=3)


@conformance
@pytest.mark.parametrize(("dtype", "kept"), [("int16", (2e-4, 0)), ("int8", (0.03, -5))])
def test_svdf(dtype, kept):
    x, time_scale = feed(noise("int8", 500, 7), (0.01, -7)), encoding(dtype, 0.7)[0]
    weights = constant(noise("int8", 6, 7), (0.006, 0)), constant(noise(dtype, 6, 4) // 4, (time_scale, 0))
    bias = constant(np.int32([90, -800, 7000]), (kept[0] * time_scale, 0))
    options = {"out": Tensor("int8", (0.02, 5)), "fused_activation_function": "RELU", "rank": 2}
    check(apply("SVDF", x, *weights, bias, state((500, 24), dtype, kept), **options), calls=5)


@conformance
def test_compare_runs_micro_itself(tmp_path):
    pytest.importorskip("tflite_micro")
    result = dense()
    result.shape = (4, 1)
    (tmp_path / "m.tflite").write_bytes(build(result))
    report = span.compare(tmp_path / "m.tflite", inputs=fed_values(result), kernels="micro", tolerance=0)
    assert report.ok and "TFLite Micro" in str(report)
