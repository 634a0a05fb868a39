"""Runs of real converters in which names are kept. `truth` reads the names, and then takes them out."""

import contextlib
import functools
import io
import json
import shutil
import sys

from benchmarks import models
from benchmarks.precision_faults.twins import write_float16, write_static
from benchmarks.source_maps import networks
from importers.common.stacks import parse_traceback
from span import Origin
from tests.support import conversions

FOLDER = models.FOLDER / "source_maps"
CALIBRATION_SAMPLES = 16

cached = functools.partial(models.cached, folder=FOLDER)


@cached(".pt2")
def program(path, name):
    import torch

    torch.export.save(torch.export.export(*networks.torch_model(name)), path)


@cached(".onnx")
def plain_dynamo(path, name):
    """Nothing is fused, so each node has the one stack that it came from."""
    import torch

    torch.onnx.export(*networks.torch_model(name), path, optimize=False, external_data=False, verbose=False)


@cached(".onnx")
def plain_traced(path, name):
    import torch

    with contextlib.redirect_stdout(io.StringIO()):
        options = {"dynamo": False, "opset_version": 17, "do_constant_folding": False, "verbose": True}
        torch.onnx.export(*networks.torch_model(name), path, **options)


@cached(".onnx")
def dynamo(path, name):
    """As the exporter writes it by default."""
    import onnx
    import onnxscript.optimizer

    onnx.save(onnxscript.optimizer.optimize(onnx.load(plain_dynamo(name))), path)


@cached(".onnx")
def traced_and_slimmed(path, name):
    conversions.simplify_by_onnxslim(None, plain_traced(name), path)


@cached(".onnx")
def slimmed(path, name):
    conversions.simplify_by_onnxslim(None, dynamo(name), path)


@cached(".onnx")
def optimised(path, name):
    conversions.optimize_by_onnxruntime(None, dynamo(name), path, "ORT_ENABLE_EXTENDED")


@cached(".onnx")
def quantised(path, name, form):
    write_static(dynamo(name), path, networks.samples(name, CALIBRATION_SAMPLES), form, per_channel=form == "QDQ")


@cached(".onnx")
def fused(path, name):
    conversions.fuse_transformer(None, traced_and_slimmed(name), path)


@cached(".onnx")
def dynamic(path, name):
    import onnx

    model = onnx.load(dynamo(name))
    # The quantiser transposes Gemm's weights, and then stumbles over their recorded shapes.
    del model.graph.value_info[:]
    conversions.quantize_dynamically(None, model, path)


@cached(".onnx")
def halved(path, name):
    write_float16(dynamo(name), path)


def labels_of(tool, name):
    """Where a TFLite conversion notes what the labels in its tensors' names stand for."""
    return FOLDER / f"labels_{tool}_{name}.json"


@cached(".tflite")
def litert_torch(path, name):
    """It names a tensor after its nodes' modules. Here it names it after their modules and lines, by a number."""
    import litert_torch
    from litert_torch.backend import debuginfo

    places = {}

    def label(node):
        stack = node.meta.get("nn_module_stack")
        line = Origin("", "", frames=tuple(parse_traceback(node.stack_trace or ""))).location
        place = (list(stack.values())[-1][0], str(line or "")) if stack else None
        return place and places.setdefault(place, f"place{len(places)}x") + ";"

    debuginfo.build_mlir_debuginfo = label
    litert_torch.convert(*networks.torch_model(name)).export(str(path))
    labels_of("litert_torch", name).write_text(json.dumps({label: place for place, label in places.items()}))


@cached(".tflite")
def edge_quantised(path, name):
    from ai_edge_quantizer import quantizer, recipe

    job = quantizer.Quantizer(str(litert_torch(name)), recipe.static_wi8_ai8())
    samples = networks.samples(name, CALIBRATION_SAMPLES)
    # litert-torch gives token ids 32 bits.
    feeds = [
        {f"args_{at}": x.astype("int32") if x.dtype.kind == "i" else x for at, x in enumerate(one)} for one in samples
    ]
    ranges = job.calibrate({"serving_default": feeds}, num_threads=1)
    job.quantize(ranges, enable_progress_bar=False, enable_progress_report=False).export_model(str(path))


@cached(".tflite")
def onnx2tf(path, name):
    """It names a tensor after its Keras layers, so each layer is noted with the ONNX tensor that it is made for."""
    from tf_keras.layers import Layer

    made, initialise = {}, Layer.__init__

    def noted(layer, *args, **kwargs):
        initialise(layer, *args, **kwargs)
        frame = sys._getframe()
        while frame and frame.f_code.co_name != "make_node":
            frame = frame.f_back
        if frame and (node := frame.f_locals.get("graph_node")):
            made[layer.name] = node.outputs[0].name

    folder = path.with_suffix("").absolute()
    Layer.__init__ = noted
    try:
        conversions.convert_by_onnx2tf(None, slimmed(name).absolute(), folder)
        shutil.copy(folder / "model_float32.tflite", path)
    finally:
        Layer.__init__ = initialise
        shutil.rmtree(folder, ignore_errors=True)
    labels_of("onnx2tf", name).write_text(json.dumps(made))


@cached("")
def saved_model(path, name):
    import keras
    import tensorflow as tf

    model, archive = networks.keras_model(name), keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec(x.shape, x.dtype) for x in networks.samples(name, 1)[0]]
    archive.add_endpoint("serve", model.call, signature)
    archive.write_out(str(path), tf.saved_model.SaveOptions(save_debug_info=True), verbose=False)


@cached(".tflite")
def from_keras(path, name, precision):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model(name)))
    if precision == "int8":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: networks.samples(name, CALIBRATION_SAMPLES)
    path.write_bytes(converter.convert())
