"""Each architecture's float32 source, and the twins that real exporters, converters and quantisers make of it."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks import models
from benchmarks.precision_faults.architectures import ARCHITECTURES, keras_model, samples, torch_model

FOLDER = models.FOLDER / "precision_faults"
PRECISIONS = ("float32", "float16", "bfloat16", "int8-qdq", "int8-operators", "int8-dynamic", "int4", "weight-only")
CALIBRATION_SAMPLES = 64
# Beyond this, a tensor holds an attention mask's stand-in for minus infinity.
MASKED = 1e4

cached = partial(models.cached, folder=FOLDER / "models")


def _torch_inputs(name, dtype="float32"):
    import torch

    tensors = map(torch.from_numpy, samples(name, "example", 1)[0])
    return tuple(x.to(getattr(torch, dtype)) if x.is_floating_point() else x for x in tensors)


@cached(".pt2")
def program(path, name):
    import torch

    torch.export.save(torch.export.export(torch_model(name), _torch_inputs(name)), path)


@cached(".onnx")
def dynamo(path, name, dtype):
    import torch

    model = torch_model(name).to(getattr(torch, dtype))
    # ONNX's convolutions and pools take bfloat16 from opset 22.
    opset = 22 if dtype == "bfloat16" else 21
    torch.onnx.export(model, _torch_inputs(name, dtype), path, opset_version=opset, external_data=False, verbose=False)


def float_onnx(name):
    return dynamo(name, "float32")


@cached(".onnx")
def traced(path, name):
    import torch

    torch.onnx.export(torch_model(name), _torch_inputs(name), path, dynamo=False, opset_version=17)


@cached(".onnx")
def onnxruntime_float16(path, name):
    write_float16(float_onnx(name), path)


def write_float16(source, path):
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


def nodes_on_masks(model, feeds):
    """The nodes that a user has to exclude, since no 8-bit range holds both attention scores and their mask."""
    import onnx
    import onnxruntime

    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    results = [values, *(dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds)]
    masks = {name for result in results for name, x in result.items() if x.dtype.kind == "f" and (x < -MASKED).any()}
    return [node.name for node in model.graph.node if masks & {*node.input, *node.output}]


class Calibration(list):
    """Feeds, as onnxruntime's quantiser reads them."""

    def get_next(self):
        return self.pop() if self else None


def write_static(source, path, calls, form, *, per_channel):
    """By onnxruntime's static quantiser, calibrated on the arguments of these `calls`."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    feeds = [dict(zip((value.name for value in model.graph.input), call, strict=True)) for call in calls]
    quantization.quantize_static(
        source,
        path,
        Calibration(feeds),
        quant_format=quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=quantization.QuantType["QInt8" if form == "QDQ" and per_channel else "QUInt8"],
        nodes_to_exclude=nodes_on_masks(model, feeds[:4]),
    )


@cached(".onnx")
def static(path, name, form, granularity):
    calls = samples(name, "calibration", CALIBRATION_SAMPLES)
    write_static(float_onnx(name), path, calls, form, per_channel=granularity == "channel")


@cached(".onnx")
def dynamic(path, name):
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(float_onnx(name))
    # The quantiser transposes Gemm's weights, and then stumbles over their recorded shapes.
    del model.graph.value_info[:]
    transformer = ARCHITECTURES[name].transformer
    quantize_dynamic(
        model, path, per_channel=transformer, weight_type=QuantType.QInt8 if transformer else QuantType.QUInt8
    )


@cached(".onnx")
def n_bits(path, name, bits, form):
    import onnx
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    config = DefaultWeightOnlyQuantConfig(32, is_symmetric=form == "QDQ", quant_format=QuantFormat[form], bits=bits)
    quantiser = MatMulNBitsQuantizer(onnx.load(float_onnx(name)), bits=bits, algo_config=config)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


@cached(".keras")
def keras_file(path, name):
    keras_model(name).save(path)


@cached("")
def saved_model(path, name):
    keras_model(name).export(path, verbose=False)


@cached(".tflite")
def tflite(path, name, mode):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model(name)))
    if mode != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode == "int8":
        converter.representative_dataset = lambda: samples(name, "calibration", CALIBRATION_SAMPLES)
        if not ARCHITECTURES[name].transformer:
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())


@cached(".tflite")
def edge_weights(path, name, bits):
    from ai_edge_quantizer import quantizer, recipe

    steps = getattr(recipe, f"weight_only_wi{bits}_afp32")()
    path.write_bytes(quantizer.Quantizer(str(tflite(name, "float32")), steps).quantize().quantized_model)


class Tool(NamedTuple):
    precision: str
    framework: str
    source: Callable
    twin: Callable
    arguments: tuple = ()


TOOLS = {
    "dynamo": Tool("float32", "torch", program, float_onnx),
    "traced": Tool("float32", "torch", program, traced),
    "tflite": Tool("float32", "keras", keras_file, tflite, ("float32",)),
    "half": Tool("float16", "torch", program, dynamo, ("float16",)),
    "ort-float16": Tool("float16", "torch", float_onnx, onnxruntime_float16),
    "tflite-float16": Tool("float16", "keras", saved_model, tflite, ("float16",)),
    "bfloat16": Tool("bfloat16", "torch", program, dynamo, ("bfloat16",)),
    "qdq-channel": Tool("int8-qdq", "torch", program, static, ("QDQ", "channel")),
    "qdq-tensor": Tool("int8-qdq", "torch", float_onnx, static, ("QDQ", "tensor")),
    "qoperator": Tool("int8-operators", "torch", float_onnx, static, ("QOperator", "channel")),
    "tflite-int8": Tool("int8-operators", "keras", keras_file, tflite, ("int8",)),
    "tflite-int8-saved": Tool("int8-operators", "keras", saved_model, tflite, ("int8",)),
    "ort-dynamic": Tool("int8-dynamic", "torch", program, dynamic),
    "tflite-dynamic": Tool("int8-dynamic", "keras", keras_file, tflite, ("dynamic",)),
    "nbits4": Tool("int4", "torch", program, n_bits, (4, "QOperator")),
    "qdq4": Tool("int4", "torch", float_onnx, n_bits, (4, "QDQ")),
    "edge4": Tool("int4", "keras", keras_file, edge_weights, (4,)),
    "nbits8": Tool("weight-only", "torch", program, n_bits, (8, "QOperator")),
    "edge8": Tool("weight-only", "keras", saved_model, edge_weights, (8,)),
}
_LEFT_OUT = {
    # They have no MatMul with a weight, so the quantiser would hand them back as they were.
    n_bits: ("resnet", "unet", "regnet", "poolformer", "mobilenet", "densenet"),
    # The tracing exporter lacks aten::diff, which builds their masks.
    traced: ("gpt2", "llama", "opt", "phi", "gpt-neox", "bart"),
    # In float16 it branches on whether a tensor has overflowed, which torch.export refuses.
    "half": ("bart",),
}


def pairs(split, precision):
    """The names of an architecture and a tool, for each twin of a split in a precision."""
    return [
        (name, tool_name)
        for tool_name, tool in TOOLS.items()
        for name, architecture in ARCHITECTURES.items()
        if (tool.precision, tool.framework, split) == (precision, architecture.framework, architecture.split)
        and name not in _LEFT_OUT.get(tool.twin, _LEFT_OUT.get(tool_name, ()))
    ]


def files(name, tool_name):
    tool = TOOLS[tool_name]
    return tool.source(name), tool.twin(name, *tool.arguments)


@cache
def framework_outputs(name, purpose, count):
    return np.load(_outputs(name, purpose, count))


@cached(".npy")
def _outputs(path, name, purpose, count):
    data = samples(name, purpose, count)
    if ARCHITECTURES[name].framework == "keras":
        model = keras_model(name)
        np.save(path, np.asarray(model(np.concatenate([x for [x] in data])))[:, None])
    else:
        import torch

        model = torch_model(name)
        np.save(path, [model(*map(torch.from_numpy, sample)).numpy() for sample in data])
