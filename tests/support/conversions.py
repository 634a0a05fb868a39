"""The networks as third-party converters and quantisers write them.

    converted("llama", "litert-torch")    # the path of a .tflite file

Each file is made once and kept under build/, until the networks, the conversion or its tool change. Each tool runs in
a process of its own, because several of them change the environment, the random seeds and the logging of theirs.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import inspect
import multiprocessing
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import numpy as np

CACHE = Path(__file__).parents[2] / "build" / "conversions"
CALIBRATION_SEEDS = range(100, 116)


class ToolFailed(Exception):
    """The third-party tool could not convert the network."""


class Conversion(NamedTuple):
    """`write(network, source, target, **options)` makes the file, from that of the conversion named `source`."""

    tool: str
    source: str | None
    suffix: str
    write: Callable
    options: dict = {}  # noqa: RUF012
    # Whether the file rounds floats that it has computed, which two correct implementations may do differently.
    rounds: bool = False


def export_program(network, source, target):
    import torch

    torch.export.save(torch.export.export(network.build(), network.arguments()), target)


def export_onnx(network, source, target, **options):
    import torch

    torch.onnx.export(network.build(), network.arguments(), target, input_names=list(network.inputs), **options)


def convert_by_litert_torch(network, source, target):
    import litert_torch

    litert_torch.convert(network.build(), network.arguments()).export(str(target))


def convert_by_onnx2tf(network, source, target):
    """Writes a SavedModel, and TFLite files within its folder."""
    import onnx2tf

    # Unless this file is in the working folder, onnx2tf downloads it.
    pictures = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.save("calibration_image_sample_data_20x128x128x3_float32.npy", pictures)
        # It also rewrites the file that it is given.
        copy = shutil.copy(source, "model.onnx")
        onnx2tf.convert(copy, None, str(target), output_signaturedefs=True, not_use_onnxsim=True, verbosity="error")


def take_from_folder(network, source, target, name):
    shutil.copy(source / name, target)


def convert_by_tf2onnx(network, source, target):
    import tf2onnx

    if source.is_dir():
        graph, inputs, outputs = tf2onnx.tf_loader.from_saved_model(str(source), None, None)
        tf2onnx.convert.from_graph_def(graph, "model", inputs, outputs, opset=18, output_path=str(target))
    else:
        tf2onnx.convert.from_tflite(str(source), opset=18, output_path=str(target))


def simplify_by_onnxslim(network, source, target):
    import onnxslim

    onnxslim.slim(str(source), str(target))


def optimize_by_onnxruntime(network, source, target, level):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def fuse_transformer(network, source, target):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=1).save_model_to_file(str(target))


def quantize_dynamically(network, source, target):
    from onnxruntime import quantization

    # Without VNNI, the kernels saturate on int8 weights of the full range.
    quantization.quantize_dynamic(source, target, per_channel=True, reduce_range=True)


def quantize_statically(network, source, target, form, integer, per_channel):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        remaining = map(network.sample, CALIBRATION_SEEDS)

        def get_next(self):
            return next(self.remaining, None)

    types = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType[integer])
    form = quantization.QuantFormat[form]
    quantization.quantize_static(source, target, Samples(), form, per_channel=per_channel, **types)


def quantize_to_four_bits(network, source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), block_size=16, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def quantize_as_bitsandbytes(network, source, target):
    import onnx
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def quantize_by_ai_edge(network, source, target, recipe):
    from ai_edge_quantizer import quantizer
    from ai_edge_quantizer import recipe as recipes

    job = quantizer.Quantizer(str(source), getattr(recipes, recipe)())
    samples = [{f"args_{k}": x for k, x in enumerate(network.sample(seed).values())} for seed in CALIBRATION_SEEDS]
    ranges = job.calibrate({"serving_default": samples}, num_threads=1) if job.need_calibration else None
    job.quantize(ranges, enable_progress_bar=False, enable_progress_report=False).export_model(str(target))


def _by_onnxruntime(write, source="onnx", suffix=".onnx", rounds=False, **options):
    return Conversion("onnxruntime", source, suffix, write, options, rounds)


def _by_ai_edge(recipe, rounds=True):
    return Conversion("ai-edge-quantizer", "litert-torch", ".tflite", quantize_by_ai_edge, {"recipe": recipe}, rounds)


def _from_onnx2tf(name):
    return Conversion("onnx2tf", "onnx2tf-saved-model", ".tflite", take_from_folder, {"name": name})


CONVERSIONS = {
    "pt2": Conversion("torch", None, ".pt2", export_program),
    "onnx": Conversion("torch", None, ".onnx", export_onnx, {"dynamo": True, "external_data": False}),
    "onnx-traced": Conversion("torch", None, ".onnx", export_onnx, {"dynamo": False, "opset_version": 17}),
    "litert-torch": Conversion("litert-torch", None, ".tflite", convert_by_litert_torch),
    "onnx2tf-saved-model": Conversion("onnx2tf", "onnxslim", "", convert_by_onnx2tf),
    "onnx2tf": _from_onnx2tf("model_float32.tflite"),
    "onnx2tf-float16": _from_onnx2tf("model_float16.tflite"),
    "tf2onnx": Conversion("tf2onnx", "onnx2tf-saved-model", ".onnx", convert_by_tf2onnx),
    "tf2onnx-from-tflite": Conversion("tf2onnx", "litert-torch", ".onnx", convert_by_tf2onnx),
    "onnxslim": Conversion("onnxslim", "onnx", ".onnx", simplify_by_onnxslim),
    "ort-extended": _by_onnxruntime(optimize_by_onnxruntime, level="ORT_ENABLE_EXTENDED"),
    "ort-all": _by_onnxruntime(optimize_by_onnxruntime, level="ORT_ENABLE_ALL"),
    "ort-format": _by_onnxruntime(optimize_by_onnxruntime, suffix=".ort", level="ORT_ENABLE_ALL"),
    "ort-transformers": _by_onnxruntime(fuse_transformer, "onnx-traced"),
    "ort-dynamic": _by_onnxruntime(quantize_dynamically, rounds=True),
    "ort-dynamic-fused": _by_onnxruntime(optimize_by_onnxruntime, "ort-dynamic", rounds=True, level="ORT_ENABLE_ALL"),
    "ort-qdq": _by_onnxruntime(quantize_statically, rounds=True, form="QDQ", integer="QInt8", per_channel=True),
    "ort-qoperator": _by_onnxruntime(
        quantize_statically, rounds=True, form="QOperator", integer="QUInt8", per_channel=False
    ),
    "ort-qoperator-fused": _by_onnxruntime(
        optimize_by_onnxruntime, "ort-qoperator", rounds=True, level="ORT_ENABLE_ALL"
    ),
    "ort-int4": _by_onnxruntime(quantize_to_four_bits),
    "ort-bnb4": _by_onnxruntime(quantize_as_bitsandbytes),
    "aeq-dynamic-int8": _by_ai_edge("dynamic_wi8_afp32"),
    "aeq-dynamic-int4": _by_ai_edge("dynamic_wi4_afp32"),
    "aeq-weights-int4": _by_ai_edge("weight_only_wi4_afp32", rounds=False),
    "aeq-int8": _by_ai_edge("static_wi8_ai8", rounds=False),
    "aeq-int16": _by_ai_edge("static_wi8_ai16", rounds=False),
}


def converted(network, name):
    """The path of the network's file after the conversion `name`. Raises ToolFailed if a tool on the way fails."""
    conversion = CONVERSIONS[name]
    source = conversion.source and converted(network, conversion.source)
    target = CACHE / f"{name}-{_fingerprint(name)}" / f"{network}{conversion.suffix}"
    failure = target.with_name(f"{network}.failed")
    if not target.exists() and not failure.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            _worker(conversion.tool).submit(_convert, network, name, source, target, failure).result()
        except BrokenProcessPool as error:
            _worker.cache_clear()
            raise ToolFailed(f"{conversion.tool} crashed") from error
    if failure.exists():
        raise ToolFailed(failure.read_text())
    return target


@functools.cache
def _fingerprint(name):
    conversion = CONVERSIONS[name]
    parts = [
        _fingerprint(conversion.source) if conversion.source else Path(__file__).with_name("networks.py").read_text(),
        inspect.getsource(conversion.write),
        conversion.options,
        [importlib.metadata.version(package) for package in (conversion.tool, "torch", "onnxscript")],
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@functools.cache
def _worker(tool):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _convert(network, name, source, target, failure):
    """Runs in the tool's process. A file appears whole or not at all, and a missing package is no tool's failure."""
    from tests.support.networks import NETWORKS

    conversion = CONVERSIONS[name]
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        try:
            conversion.write(NETWORKS[network], source, draft, **conversion.options)
        except ImportError:
            raise
        except (Exception, SystemExit) as error:
            failure.write_text(f"{conversion.tool}: {type(error).__name__}: {error}")
        else:
            if not target.exists():
                draft.rename(target)
