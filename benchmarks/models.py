"""The models that benchmarks measure, built with random weights on first use.

They are kept in build/benchmarks, or in the folder that MODELSPAN_BENCHMARK_CACHE names.
"""

import functools
import os
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("MODELSPAN_BENCHMARK_CACHE") or Path(__file__).parents[1] / "build" / "benchmarks")
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}


def cached(suffix, folder=FOLDER):
    """Turns `write(path, *arguments)` into a function that gives the path, writing the file if it is absent."""

    def decorate(write):
        @functools.wraps(write)
        def path_of(*arguments):
            path = folder / ("_".join([write.__name__, *map(str, arguments)]) + suffix)
            if not path.exists():
                folder.mkdir(parents=True, exist_ok=True)
                draft = path.with_stem(f"draft_{path.stem}")
                write(draft, *arguments)
                draft.replace(path)
            return path

        return path_of

    return decorate


def torch_model(name):
    """A module that returns one tensor, and its inputs, for "bert", "minilm", "resnet50" or "whisper"."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return self.model(*inputs, return_dict=False)[0]

    torch.manual_seed(0)
    if name == "resnet50":
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
        inputs = (torch.randn(1, 3, 224, 224),)
    elif name == "whisper":
        # The default configuration is whisper-tiny's.
        model = transformers.WhisperModel(transformers.WhisperConfig()).encoder
        inputs = (torch.randn(1, 80, 3000),)
    else:
        model = transformers.BertModel(transformers.BertConfig(**(_MINILM if name == "minilm" else {})))
        inputs = (torch.randint(0, 30_000, (1, 128)), torch.ones(1, 128, dtype=torch.int64))
    return FirstOutput(model).eval().requires_grad_(False), inputs


@cached(".pt2")
def exported(path, name):
    import torch

    torch.export.save(torch.export.export(*torch_model(name)), path)


@cached(".onnx")
def torch_onnx(path, name):
    """torch's own export, with the weights inside the file."""
    import torch

    torch.onnx.export(*torch_model(name), path, dynamo=True, external_data=False, verbose=False)


def _onnx_model(nodes, width, weights=()):
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width]) for name in ("v0", f"v{len(nodes)}"))
    graph = helper.make_graph(nodes, "benchmark", [x], [y], list(weights))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@cached(".onnx")
def chain(path, length):
    """Relu, Add, Tanh and Mul in turn; the binary ones take the graph's input."""
    from onnx import helper

    steps = [("Relu", []), ("Add", ["v0"]), ("Tanh", []), ("Mul", ["v0"])] * (length // 4)
    nodes = [helper.make_node(op, [f"v{i}", *rest], [f"v{i + 1}"], f"n{i}") for i, (op, rest) in enumerate(steps)]
    path.write_bytes(_onnx_model(nodes, 16).SerializeToString())


@cached(".onnx")
def external_data(path, gigabytes):
    """Dense layers whose weights lie in a sparse file beside the model."""
    from onnx import TensorProto, helper

    width = 5000
    length = 4 * width * width
    weights = [
        TensorProto(name=f"w{i}", dims=[width, width], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
        for i in range(gigabytes * 10**9 // length)
    ]
    data = path.with_name(f"external_{gigabytes}.data")
    for index, weight in enumerate(weights):
        for key, value in {"location": data.name, "offset": index * length, "length": length}.items():
            weight.external_data.add(key=key, value=str(value))
    with data.open("wb") as file:
        file.truncate(len(weights) * length)
    nodes = [helper.make_node("MatMul", [f"v{i}", w.name], [f"v{i + 1}"], f"n{i}") for i, w in enumerate(weights)]
    path.write_bytes(_onnx_model(nodes, width, weights).SerializeToString())


def _keras_resnet50():
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    model = keras.applications.ResNet50(weights=None)
    function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, 224, 224, 3], np.float32))
    return convert_variables_to_constants_v2(function)


@cached(".pb")
def frozen_resnet50(path):
    path.write_bytes(_keras_resnet50().graph.as_graph_def().SerializeToString())


@cached(".tflite")
def tflite_resnet50(path):
    import tensorflow as tf

    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([_keras_resnet50()]).convert())


@cached(".tflite")
def litert_torch(path, name):
    import litert_torch

    litert_torch.convert(*torch_model(name)).export(str(path))
