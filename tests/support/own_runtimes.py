"""Running a converted network on the runtime of its format, with nothing of Modelspan's involved."""

import numpy as np


def own_runtime(path):
    """A function from a network's sample to the file's outputs, in the file's order."""
    runtimes = {".pt2": _torch, ".onnx": _onnxruntime, ".ort": _onnxruntime, ".tflite": _litert, "": _tensorflow}
    return runtimes[path.suffix](path)


def fitted(sample, shape, dtype, encoding=None):
    """The sample's value for one input of a converted file, which may have renamed, reordered or transposed them.

    No network has two inputs of one kind. `encoding` is the scale and the zero point of a quantised input.
    """
    is_float = encoding is not None or np.dtype(dtype).kind == "f"
    (value,) = (value for value in sample.values() if (value.dtype.kind == "f") == is_float)
    if value.shape != tuple(shape):
        value = np.ascontiguousarray(np.moveaxis(value, 1, -1))
    if encoding is not None:
        scale, zero_point = encoding
        value = np.clip(np.round(value / np.float32(scale)) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return value.astype(dtype)


def _torch(path):
    import torch

    module = torch.export.load(path).module()

    def run(sample):
        outputs = module(*map(torch.from_numpy, sample.values()))
        return [output.detach().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


def unoptimized_session(model):
    """The operators that run in it are the file's own."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def _onnxruntime(path):
    session = unoptimized_session(path)
    dtypes = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(int64)": np.int64}
    inputs = session.get_inputs()
    return lambda sample: session.run(None, {x.name: fitted(sample, x.shape, dtypes[x.type]) for x in inputs})


def _litert(path):
    from tests.support.tflite_reference import Reference

    run = Reference(path.read_bytes())
    inputs = [
        (x["shape"], x["dtype"], x["quantization"] if x["quantization"][0] else None)
        for x in run.interpreter.get_input_details()
    ]
    return lambda sample: run([fitted(sample, *described) for described in inputs])


def _tensorflow(path):
    import tensorflow as tf

    model = tf.saved_model.load(str(path))
    specs = model.signatures["serving_default"].structured_input_signature[1]

    def run(sample):
        inputs = {name: fitted(sample, spec.shape, spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
        return [value.numpy() for _, value in sorted(model.signatures["serving_default"](**inputs).items())]

    return run
