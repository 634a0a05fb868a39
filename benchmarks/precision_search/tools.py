"""Running ONNX files, quantising them with onnxruntime and NNCF, and measuring what comes out."""

import contextlib
import io
import os
import signal
import time
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import span
from benchmarks.precision_faults.twins import Calibration
from benchmarks.precision_search.networks import FOLDER, cached, calibration, floats, samples
from span.analysis.costs import estimated_cost
from span.analysis.nodes import fixed_exprs

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_MOVES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Split", "MaxPool")


class OutOfTime(BaseException):
    """Not an Exception, which the peers would catch."""


@contextlib.contextmanager
def timed(limit=0):
    """Yields a dict that gets the process's CPU `seconds`, and whether the block was `stopped` at the limit."""

    def stop(*_):
        raise OutOfTime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    start_session = onnxruntime.InferenceSession.__init__

    def on_one_thread(self, model, sess_options=None, *arguments, **keywords):
        # Idle threads spin, which would count against the peers.
        (sess_options or options).intra_op_num_threads = 1
        start_session(self, model, sess_options or options, *arguments, **keywords)

    found, started = {"stopped": False}, time.process_time()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        with mock.patch.object(onnxruntime.InferenceSession, "__init__", on_one_thread):
            yield found
    except OutOfTime:
        found["stopped"] = True
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        found["seconds"] = time.process_time() - started


def _with_rounding(model):
    """The CPU provider computes in float32, and drops the casts between two nodes unless an output parts them."""
    model = onnx.shape_inference.infer_shapes(model)
    halves = {x.name: x for x in model.graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    # A cast down and up again between two float32 nodes is a converter's leftover, which any runtime drops.
    computed = {name for node in model.graph.node if node.op_type != "Cast" for name in (*node.input, *node.output)}
    halves, nodes = {name: value for name, value in halves.items() if name in computed}, []
    for node in model.graph.node:
        held = [name for name in node.output if name in halves]
        node.output[:] = [f"{name}#unrounded" if name in halves else name for name in node.output]
        nodes += [node, *(onnx.helper.make_node("Identity", [f"{name}#unrounded"], [name]) for name in held)]
        model.graph.output.extend(halves[name] for name in held)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def outputs(model, feeds, *, rounding=False):
    """What the file's nodes say, with no fusion. With `rounding`, each float16 tensor really is rounded."""
    model = _with_rounding(model) if rounding else model
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    file = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(file, options)
    return np.stack([session.run(None, feed)[0] for feed in feeds])


@cached(".npy")
def _expected(path, name):
    given, others = samples(name)
    np.save(path, outputs(floats(name), given + others))


def expected(name):
    """The float model's outputs on the given samples, and on the others."""
    return np.split(np.load(_expected(name)), [len(samples(name)[0])])


def sqnr(actual, right):
    noise = np.square(actual - right, dtype=np.float64).sum()
    return float(
        np.nan_to_num(10 * np.log10(np.square(right, dtype=np.float64).sum() / max(noise, 1e-300)), nan=-np.inf)
    )


def quantise(name, path, excluded=()):
    """onnxruntime's static quantiser, to int8 with a scale for each channel of the weights. It calibrates once."""
    quantization.quantize_static(
        floats(name),
        path,
        Calibration(calibration(name)),
        per_channel=True,
        nodes_to_exclude=list(excluded),
        calibration_cache_path=FOLDER / f"calibration_{name}.json",
    )
    return path


@cached(".onnx")
def int8(path, name):
    quantise(name, path)


def _with_weights_transposed(model):
    """NNCF cannot restore a head whose weight is the embedding, transposed by a node."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [x for x in model.graph.node if x.op_type == "Transpose" and x.input[0] in weights]:
        values = onnx.numpy_helper.to_array(weights[node.input[0]])
        perm = onnx.helper.get_node_attr_value(node, "perm")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.transpose(perm), node.output[0]))
        model.graph.node.remove(node)
    return model


@contextlib.contextmanager
def nncf_for(name):
    """Yields NNCF, silenced, and the keywords and the advanced parameters with which it quantises this network."""
    # This turns its telemetry off.
    os.environ["NNCF_CI"] = "1"
    import nncf

    nncf.disable_logging()
    keywords = {
        "model": _with_weights_transposed(onnx.load(floats(name))),
        "calibration_dataset": nncf.Dataset(calibration(name)),
        "subset_size": len(calibration(name)),
        "model_type": None if name == "resnet" else nncf.ModelType.TRANSFORMER,
    }
    advanced = nncf.AdvancedQuantizationParameters()
    if name == "distilgpt2":
        # The peer is shown at its best, and smoothing costs this model 10 dB.
        advanced.smooth_quant_alphas.matmul = -1
    with contextlib.redirect_stdout(io.StringIO()):
        yield nncf, keywords, advanced


def quantise_with_nncf(name, excluded=()):
    with nncf_for(name) as (nncf, keywords, advanced):
        ignored = nncf.IgnoredScope(names=list(excluded), validate=False)
        return nncf.quantize(**keywords, ignored_scope=ignored, advanced_parameters=advanced)


@cached(".onnx")
def nncf_int8(path, name):
    onnx.save(quantise_with_nncf(name), path)


def _flops(mod):
    fixed = fixed_exprs(mod.exprs())
    return {expr: estimated_cost(expr).flops for expr in mod.exprs() if expr not in fixed}


def share_not_in_int8(name, model):
    """Of the float model's FLOPs: those of the products and convolutions with an operand that is not dequantised."""
    producers = {tensor: node for node in model.graph.node for tensor in node.output}

    def is_quantised(tensor):
        while tensor in producers and producers[tensor].op_type in _MOVES:
            tensor = producers[tensor].input[0]
        return tensor in producers and producers[tensor].op_type == "DequantizeLinear"

    wide = {x.name for x in model.graph.node if x.op_type in _PRODUCTS and not all(map(is_quantised, x.input[:2]))}
    flops = _flops(span.load(floats(name)))
    return sum(count for expr, count in flops.items() if expr.span.node.node in wide) / sum(flops.values())


def share_of_nodes(name, nodes):
    flops = _flops(span.load(floats(name)))
    return sum(count for expr, count in flops.items() if expr.span.node.node in nodes) / sum(flops.values())
