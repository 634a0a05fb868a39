"""The types in which a region exports."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import span
from span import ops, var
from span.data.generation import complete_inputs
from span.partition import partition_for
from span.partition.tensorrt.permissive import PERMISSIVE

TENSORRTS_TYPES = {"FLOAT", "FLOAT16", "BFLOAT16", "INT32", "INT64", "BOOL"}
PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")


def types_of(model):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    codes = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    codes |= {weight.name: weight.data_type for weight in graph.initializer}
    return {name: onnx.TensorProto.DataType.Name(code) for name, code in codes.items()}


def region_of(call):
    [region] = partition_for(span.Module.from_expr(call), "tensorrt").regions
    return span.Module(region)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32", "int64", "bool"])
def test_what_is_accepted_exports_in_types_that_tensorrt_has(dtype):
    data, flags = var("x", (3, 3), dtype), var("flags", (3, 3), "bool")
    others = {}
    for name in PERMISSIVE.ops:
        for operands in ([data], [data] * 2, [data] * 3, [flags, data, data]):
            try:
                call = span.Call(name, operands)
            except span.TypeCheckError:
                continue
            if not PERMISSIVE.refusal(call):
                region = span.Function(span.Module.from_expr(call).main.params, call, name="tensorrt_0")
                others[name] = set(types_of(span.to_onnx(span.Module(region))).values()) - TENSORRTS_TYPES
    assert "where" in others and {name: types for name, types in others.items() if types} == {}


def products(dtype):
    x, weight = var("x", (2, 4, 5, 8), dtype), var("w", (8, 8), dtype)
    return {
        "matmul": x @ weight,
        "linear": ops.linear(x, weight, var("b", (8,), dtype)),
        "einsum": ops.einsum(x, weight, equation="abcd,de->abce"),
        "conv": ops.conv(x, var("k", (3, 4, 2, 2), dtype)),
        "conv_transpose": ops.conv_transpose(x, var("k", (4, 3, 2, 2), dtype)),
        "attention": ops.attention(x, x, x, causal=True),
        "masked": ops.attention(x, x, x, var("mask", (5, 5), "bool"), scale=0.2),
    }


@pytest.mark.parametrize("name", list(products("float16")))
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_products_stay_so(name, dtype):
    model = span.to_onnx(region_of(products(dtype)[name]))
    onnx.checker.check_model(model)
    types = types_of(model)
    assert {types[node.input[0]] for node in model.graph.node if node.op_type in PRODUCTS} == {dtype.upper()}


@pytest.mark.parametrize("name", ["attention", "masked"])
def test_half_precision_attention_keeps_its_values(name):
    region = region_of(products("float16")[name])
    inputs = complete_inputs(region)
    [result], [expected] = ReferenceEvaluator(span.to_onnx(region)).run(None, inputs), span.run(region, inputs)
    # The query, the scores, the weights and the result are each rounded once more.
    bound = 4 * np.finfo(np.float16).eps * np.abs(expected).max()
    assert np.abs(result.astype(np.float32) - expected).max() <= bound
