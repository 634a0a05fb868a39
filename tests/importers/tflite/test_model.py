"""The ways of storing a tensor, and damaged files."""

import contextlib

import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import check_import
from tests.support.matching import sample
from tests.support.tflite_building import (
    Graph,
    Tensor,
    apply,
    build,
    check,
    constant,
    feed,
    model_object,
    packed,
    schema,
    serialized,
    table,
)
from tests.support.tflite_reference import Reference

X, WEIGHT = sample(2, 6), sample(4, 6)


def dense():
    return model_object(apply("TANH", apply("FULLY_CONNECTED", feed(X), constant(WEIGHT, name="w"), None)))


def sparse(values, block=None):
    """Rows in full and columns listed, of elements or of blocks."""
    rows, columns = block or (1, 1)
    blocks = values.reshape(len(values) // rows, rows, -1, columns).swapaxes(1, 2)
    present = blocks.any((2, 3))
    listed = {
        "arraySegmentsType": 1,
        "arraySegments": table("Int32Vector", values=np.int32([0, *np.cumsum(present.sum(1))])),
        "arrayIndicesType": 3,
        "arrayIndices": table("Uint8Vector", values=np.uint8(np.nonzero(present)[1])),
    }
    levels = [table("DimensionMetadata", denseSize=len(blocks)), table("DimensionMetadata", format=1, **listed)]
    levels += [table("DimensionMetadata", denseSize=size) for size in block or ()]
    layout = table(
        "SparsityParameters", traversalOrder=[*range(len(levels))], blockMap=block and [0, 1], dimMetadata=levels
    )
    return Tensor(values.dtype.name, None, values.shape, data=blocks[present].tobytes(), extra={"sparsity": layout})


@pytest.mark.parametrize("block", [None, (2, 3)])
def test_sparse_tensors(block):
    values = WEIGHT * np.kron([[1, 0], [1, 1]], np.ones((2, 3))).astype(bool) * (WEIGHT > -0.5)
    check(apply("FULLY_CONNECTED", feed(X), apply("DENSIFY", sparse(values, block)), None))
    check(apply("FULLY_CONNECTED", feed(X), sparse(values, block), None))


def test_sparse_integer_weights_round_as_a_convolution_does():
    weights = sparse(sample(32, 32, dtype="int8", low=-60, high=60), (1, 16))
    layout, weights.q = weights.extra["sparsity"], (2**-7, 0)
    layout.traversalOrder, layout.blockMap, layout.dimMetadata[2:3] = [0, 1, 2], [1], []
    x = feed(sample(99, 32, dtype="int8", low=-128, high=128), (2**-7, 3))
    check(apply("FULLY_CONNECTED", x, weights, None, out=Tensor("int8", (2**-5, 0))))


def with_block_scales(result, scales):
    """The file for `result`, whose one int4 tensor gets these scales."""
    model = model_object([result, constant(scales)])
    graph = model.subgraphs[0]
    details = table("BlockwiseQuantization", scales=graph.outputs.pop(), zeroPoints=-1, blockSize=32)
    (weights,) = [tensor for tensor in graph.tensors if tensor.type == schema.TensorType.INT4]
    weights.quantization = table("QuantizationParameters", detailsType=2, details=details)
    return serialized(model)


def test_blockwise_weights():
    values, scales = sample(8, 64, dtype="int8", low=-8, high=8), sample(8, 2, dtype="float16", low=0.01, high=0.1)
    content = with_block_scales(apply("DEQUANTIZE", packed(values, 4, None), out="float32"), scales)
    check_import(lambda **options: from_tflite(content, **options), [], [values * np.float32(scales).repeat(32, 1)])
    ids = np.int32([5, 0, 5])
    content = with_block_scales(apply("EMBEDDING_LOOKUP", feed(ids), packed(values, 4, None), out="float32"), scales)
    check_import(lambda **options: from_tflite(content, **options), [ids], Reference(content)([ids]))


def test_a_buffer_past_the_end_of_the_flatbuffer():
    model = dense()
    model.buffers[1] = table("Buffer", offset=4096, size=WEIGHT.nbytes)
    content = serialized(model).ljust(4096, b"\0") + WEIGHT.tobytes()
    check_import(lambda **options: from_tflite(content, **options), [X], [np.tanh(X @ WEIGHT.T)])
    with pytest.raises(span.InvalidModelError, match="cut off"):
        from_tflite(content[:-1])


def _set(part, **fields):
    vars(part).update(fields)


DAMAGE = {
    "needs 120 bytes, but its buffer has 96": lambda m, g: _set(g.tensors[1], shape=[5, 6]),
    "buffer 9, but has only 2": lambda m, g: _set(g.tensors[1], buffer=9),
    "tensor 77": lambda m, g: _set(g.operators[0], inputs=[0, 77]),
    "operator code 5": lambda m, g: _set(g.operators[0], opcodeIndex=5),
    "subgraph 0, but has only 0": lambda m, g: _set(m, subgraphs=[]),
    "neither an input, a constant nor an earlier": lambda m, g: _set(g.operators[0], inputs=[3, 1]),
    "has the shape": lambda m, g: _set(g.tensors[0], shape=[-4, 6]),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named(cause):
    model = dense()
    DAMAGE[cause](model, model.subgraphs[0])
    with pytest.raises(span.InvalidModelError, match=cause):
        from_tflite(serialized(model))


def test_scales_that_disagree_with_the_shape():
    with pytest.raises(span.InvalidModelError, match="3 scales"):
        from_tflite(build(apply("DEQUANTIZE", constant(np.int8([[1, 2]]), ([1, 2, 3], 0)), out="float32")))


def test_sparse_indices_out_of_range():
    weights = sparse(WEIGHT)
    weights.extra["sparsity"].dimMetadata[1].arrayIndices.values[3] = 6
    with pytest.raises(span.InvalidModelError, match="indices of the sparse tensor"):
        from_tflite(build(apply("DENSIFY", weights)))


def test_other_bytes():
    for content in (b"", b"\x08\x07\x12\x04test, not TFLite"):
        with pytest.raises(span.InvalidModelError, match="not a TFLite model"):
            from_tflite(content)


def test_a_subgraph_that_calls_itself():
    with pytest.raises(span.InvalidModelError, match="calls itself"):
        from_tflite(build(apply("STABLEHLO_COMPOSITE", feed(X), decomposition_subgraph_index=0)))


def test_a_file_cut_off_anywhere():
    content = serialized(dense())
    for length in range(8, content.rindex(WEIGHT.tobytes()), 7):
        with pytest.raises(span.InvalidModelError, match="cut off"):
            from_tflite(content[:length])


def test_changed_bytes_raise_only_span_errors():
    x = feed(np.int8(sample(1, 5, 4, 2) * 99), (0.1, 3))
    weights = constant(np.int8(sample(3, 2, 2, 2) * 99), ([0.1, 0.2, 0.3], 0))
    pooled = apply("MEAN", apply("CONV_2D", x, weights, None, stride_h=1, stride_w=1), [1, 2])
    argument = Tensor()
    inner = Graph([apply("FULLY_CONNECTED", argument, sparse(WEIGHT[:, :3]), None)], [argument])
    floats = apply("DEQUANTIZE", pooled, out="float32")
    graph = Graph([apply("STABLEHLO_COMPOSITE", floats, decomposition_subgraph_index=inner)])
    content, generator, imported = build(graph, [("key", graph, ["x"], ["y"])]), np.random.default_rng(0), 0
    for _ in range(1000):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[generator.integers(8, len(damaged), 2)] = generator.choice([0, 1, 2, 9, 127, 128, 255], 2)
        with contextlib.suppress(span.SpanError):
            imported += bool(str(from_tflite(damaged.tobytes())[0]))
    assert 100 < imported < 900
