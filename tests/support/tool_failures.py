"""Small models on which real tools fail, and what each tool prints then.

    python -m tests.support.tool_failures [PATTERN]    # writes the messages to tests/debug/blame/messages.json again

Each case has more than one node of the failing type where it can, so that naming the type is not enough.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tests.support.onnx_models import parse, with_weights
from tests.support.tflite_building import Graph, Tensor, apply, build, constant, feed

MESSAGES = Path(__file__).parents[1] / "debug" / "blame" / "messages.json"
INDICES = np.int32([0, 2, 9])


def named(name, dtype="float32", shape=(3,), q=None):
    return Tensor(dtype, q, shape, name)


def tflite(result):
    def write(folder):
        (path := folder / "model.tflite").write_bytes(build(result()))
        return path

    return write


def gathers():
    x = apply("GATHER", feed(np.ones(3, np.float32)), np.int32([0, 1, 1]), out=named("safe"))
    return apply("EXP", apply("GATHER", x, feed(INDICES), out=named("picked")), out=named("y"))


def gather_in_a_loop():
    """The loop's GATHER and one of the main graph have the same number."""

    def state():
        return [feed(np.int32(0)), feed(np.ones(3, np.float32)), feed(INDICES)]

    tested, (count, x, indices) = state(), state()
    condition = Graph([apply("LESS", tested[0], np.int32(2), out=named("more", "bool", ()))], tested)
    picked = apply("GATHER", apply("ABS", x, out=named("size")), indices, out=named("picked"))
    step = apply("ADD", count, np.int32(1), out=named("count", "int32", ()))
    body = Graph([step, picked, apply("ADD", indices, np.int32(0), out=named("same", "int32"))], [count, x, indices])
    start = apply("TANH", feed(np.ones(3, np.float32)), out=named("bounded"))
    safe = apply("GATHER", start, np.int32([0, 1, 1]), out=named("safe"))
    results = [named("n", "int32", ()), named("y"), named("i", "int32")]
    loop = {"condSubgraphIndex": condition, "bodySubgraphIndex": body}
    return apply("WHILE", constant(0), safe, feed(INDICES), out=results, **loop)[1]


def reshapes():
    x = apply("RESHAPE", feed(np.ones((1, 6), np.float32), signature=[-1, 6]), [-1, 3], out=named("rows", shape=(2, 3)))
    return apply("RESHAPE", x, [6], out=named("flat", shape=(6,)))


def custom():
    return apply("Warp", apply("EXP", feed(np.ones(3, np.float32)), out=named("e")), out=named("warped"), custom=b"")


def tiled():
    return apply(
        "TILE", apply("EXP", feed(np.ones(3, np.float32)), out=named("e")), [2], out=named("twice", shape=(6,))
    )


def integer_neg():
    x = apply("NEG", feed(np.ones(3, np.float32)), out=named("negated"))
    return apply("NEG", apply("CAST", x, out=named("whole", "int32")), out=named("y", "int32"))


def pools():
    """The second window is higher than Ethos-U allows."""
    q = (0.1, 0)
    x = feed(np.ones((1, 16, 16, 4), np.int8), q)
    for name, size in (("near", 2), ("far", 300)):
        window = {"strideW": 1, "strideH": 1, "filterWidth": size, "filterHeight": size}
        x = apply("MAX_POOL_2D", x, out=named(name, "int8", (1, 16, 16, 4), q), **window)
    return x


def onnx_file(text, opset=18, **shapes):
    def write(folder):
        generator = np.random.default_rng(0)
        weights = {name: generator.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        onnx.save(with_weights(parse(text, opset), **weights), path := folder / "model.onnx")
        return path

    return write


CONVOLUTIONS = """g (float[n,16,h,w] x) => (float[n,16,a,b] y) {
    [first] c = Conv(x, k) [act] r = Relu(c) [second] d = Conv(r, k) [last] s = Relu(d) [neg] y = Neg(s) }"""
UNNAMED = "g (float[n,16,h,w] x) => (float[n,16,a,b] y) { c = Conv(x, k) r = Relu(c) y = Neg(r) }"
DENSE = "g (float[n,f] x) => (float[n,4] y) { [product] p = MatMul(x, w) [biased] q = Add(p, b) [act] y = Relu(q) }"
SCALED = """g (float[n,a,f] x, float[n,g,b] z) => (float[n,a,b] y) {
    [half] h = Constant<value_float = 0.5>() [product] p = MatMul(x, z) [scaled] y = Mul(p, h) }"""
RESHAPES = """g (float[n] x) => (float[a,b] y) <int64[2] s = {-1, 1}, int64[2] t = {2, 3}> {
    [column] c = Reshape(x, s) [sum] e = Exp(c) [table] y = Reshape(e, t) }"""
NAMELESS_GATHER = "g (float[3] x, int64[1] i) => (float[1] y) { e = Exp(x) y = Gather(e, i) }"
LOOP = """g (float[3] x, int64[3] i) => (float[3] y) <int64 n = {2}, bool go = {1}> {
    [loop] y = Loop(n, go, x) <body = b (int64 k, bool c, float[3] v) => (bool d, float[3] w) {
        [again] d = Identity(c) [inner] w = Gather(v, i) }> }"""
NO_KERNEL = "g (double[3] x) => (double[3] y) { [exp] e = Exp(x) [atan] y = Atan(e) }"
WRONG_TYPE = "g (int32[3] x) => (int32[3] y) { [neg] e = Neg(x) [root] y = Sqrt(e) }"
CLASH = "g (float[3] x, float[4] z) => (float[3] y) { [fine] e = Add(x, x) [clash] y = Add(e, z) }"
UNKNOWN = "g (float[3] x) => (float[3] y) { [exp] e = Exp(x) [warp] y = local.Warp(e) }"
SUMS = "g (float[n] x, float[m] z) => (float[n] y) { [soft] e = Softmax(x) [clash] y = Add(e, z) }"


def torch_program(make_body, shape=(2, 2)):
    def write(folder):
        import torch

        program = torch.export.export(make_body(torch).eval(), (torch.ones(shape),))
        torch.export.save(program, path := folder / "model.pt2")
        return path

    write.make_body, write.shape = make_body, shape
    return write


def with_special_function(torch):
    class Special(torch.nn.Module):
        def forward(self, x):
            return torch.special.i0e(x)

    return torch.nn.Sequential(torch.nn.ReLU(), Special())


def with_running_maximum(torch):
    class Peak(torch.nn.Module):
        def forward(self, x):
            return torch.cummax(x, 0).values

    return torch.nn.Sequential(torch.nn.ReLU(), Peak())


def with_adaptive_pools(torch):
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(6), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(4))


def tensorflow_model(folder):
    import tensorflow as tf

    class Net(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([3])])
        def __call__(self, x):
            with tf.name_scope("head"):
                return tf.math.acosh(tf.exp(x) + 1, name="stretched")

    tf.saved_model.save(Net(), path := folder / "saved", options=tf.saved_model.SaveOptions(save_debug_info=True))
    return path


@contextlib.contextmanager
def raised(words):
    """Adds the text of the exception, which there must be, to `words`."""
    try:
        yield
    except Exception as error:
        words.append(str(error))
    else:
        raise AssertionError("the tool did not fail")


def failing(action):
    def tool(path, model, **inputs):
        with raised(words := []):
            action(path, model, **inputs)
        return words[0]

    return tool


@failing
def litert(path, model, resized=None, delegates=True):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = Interpreter(str(path), experimental_op_resolver_type=kernels)
    if resized:
        runtime.resize_tensor_input(0, resized)
    runtime.allocate_tensors()
    for detail in runtime.get_input_details():
        runtime.set_tensor(detail["index"], INDICES.astype(detail["dtype"]))
    runtime.invoke()


def printed_by(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def micro(path, model):
    program = (
        "import sys; from tflite_micro.python.tflite_micro import runtime; runtime.Interpreter.from_file(sys.argv[1])"
    )
    return printed_by("-c", program + ".invoke()", path).partition("Traceback")[0]


def vela(path, model):
    printed = printed_by("-m", "ethosu.vela", path, "--output-dir", path.parent)
    return printed[printed.index("Warning (") :].partition("\n\n")[0]


def arrays(inputs):
    return {name: x if isinstance(x, np.ndarray) else np.ones(x, np.float32) for name, x in inputs.items()}


@failing
def onnxruntime(path, model, **inputs):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, arrays(inputs))


@failing
def onnx_checker(path, model):
    onnx.checker.check_model(path, full_check=True)


@failing
def openvino(path, model, **inputs):
    import openvino

    openvino.Core().compile_model(str(path), "CPU")(arrays(inputs))


@failing
def tflite_converter(path, model):
    import tensorflow as tf

    tf.lite.TFLiteConverter.from_saved_model(str(path)).convert()


@failing
def torch_onnx(path, model, **options):
    import torch

    torch.onnx.export(model.make_body(torch).eval(), (torch.ones(model.shape),), path.with_suffix(".onnx"), **options)


@failing
def litert_torch(path, model):
    import litert_torch
    import torch

    litert_torch.convert(model.make_body(torch).eval(), (torch.ones(model.shape),))


class Failure(NamedTuple):
    """`nodes` are what the message should lead to. They are only candidates if it gives no more than a type.

    A model that is invalid cannot be imported either, so its message is read with the `mended` one.
    """

    model: Callable
    tool: Callable
    nodes: list[str]
    options: dict = {}  # noqa: RUF012
    candidates: bool = False
    mended: Callable | None = None

    def provoke(self, folder):
        """The message, without this machine's paths."""
        text = self.tool(self.model(folder), self.model, **self.options).replace(f"{folder}/", "")
        return re.sub(r"/[^\s\"']*?/(site-packages|tests)/", r"\1/", re.sub(r"\x1b\[\d+m", "", text)).strip()


def at(number, tensor):
    return [f"location: {number}, output_name: {tensor}"]


_NO_CLASH = onnx_file(CLASH.replace("[4]", "[3]"))
_WRONG_WIDTH = {"x": (1, 5)}
_SPECIAL = torch_program(with_special_function)
FAILURES = {
    "litert: an index": Failure(tflite(gathers), litert, at(1, "picked")),
    "litert: in a loop": Failure(tflite(gather_in_a_loop), litert, at(1, "picked")),
    "litert: a size": Failure(tflite(reshapes), litert, at(1, "flat"), {"resized": [2, 6], "delegates": False}),
    # The number is that of the delegate, which stands for all the nodes that it took.
    "litert: a delegate": Failure(tflite(reshapes), litert, [], {"resized": [2, 6]}),
    "litert: a custom op": Failure(tflite(custom), litert, at(1, "warped")),
    "micro: no kernel": Failure(tflite(tiled), micro, at(1, "twice"), candidates=True),
    "micro: a custom op": Failure(tflite(custom), micro, at(1, "warped"), candidates=True),
    "micro: a type": Failure(tflite(integer_neg), micro, at(2, "y")),
    "vela: a window": Failure(tflite(pools), vela, at(1, "far")),
    "onnxruntime: blocked layout": Failure(
        onnx_file(CONVOLUTIONS, k=(16, 16, 3, 3)), onnxruntime, ["second"], {"x": (1, 16, 4, 4)}
    ),
    "onnxruntime: no names": Failure(
        onnx_file(UNNAMED, k=(16, 16, 3, 3)), onnxruntime, ["Conv_0"], {"x": (1, 16, 2, 2)}
    ),
    "onnxruntime: a fused Gemm": Failure(onnx_file(DENSE, w=(3, 4), b=(4,)), onnxruntime, ["product"], _WRONG_WIDTH),
    "onnxruntime: a fused scale": Failure(
        onnx_file(SCALED), onnxruntime, ["product"], {"x": (1, 2, 3), "z": (1, 4, 2)}
    ),
    "onnxruntime: a size": Failure(onnx_file(RESHAPES), onnxruntime, ["table"], {"x": (5,)}),
    "onnxruntime: an empty name": Failure(
        onnx_file(NAMELESS_GATHER), onnxruntime, ["Gather_1"], {"x": (3,), "i": np.int64([7])}, candidates=True
    ),
    "onnxruntime: in a loop": Failure(onnx_file(LOOP), onnxruntime, ["inner"], {"x": (3,), "i": np.int64(INDICES)}),
    "onnxruntime: no kernel": Failure(onnx_file(NO_KERNEL), onnxruntime, ["atan"]),
    "onnxruntime: a type": Failure(
        onnx_file(WRONG_TYPE), onnxruntime, ["root"], mended=onnx_file(WRONG_TYPE.replace("int32", "float"))
    ),
    "onnxruntime: shapes": Failure(onnx_file(CLASH), onnxruntime, ["clash"], mended=_NO_CLASH),
    "onnxruntime: a custom op": Failure(onnx_file(UNKNOWN), onnxruntime, ["warp"], candidates=True),
    "onnx: shapes": Failure(onnx_file(CLASH), onnx_checker, ["clash"], mended=_NO_CLASH),
    "openvino: a custom op": Failure(onnx_file(UNKNOWN), openvino, ["warp"], candidates=True),
    "openvino: shapes": Failure(onnx_file(CLASH), openvino, ["clash"], mended=_NO_CLASH),
    "openvino: a size": Failure(onnx_file(RESHAPES), openvino, ["table"], {"x": (5,)}),
    "openvino: a broadcast": Failure(onnx_file(SUMS), openvino, ["clash"], {"x": (3,), "z": (4,)}),
    "openvino: a fused layer": Failure(onnx_file(DENSE, w=(3, 4), b=(4,)), openvino, ["product"], _WRONG_WIDTH),
    "openvino: a convolution": Failure(
        onnx_file(CONVOLUTIONS, k=(16, 16, 3, 3)), openvino, ["first"], {"x": (1, 16, 1, 1)}
    ),
    "openvino: a TFLite op": Failure(tflite(custom), openvino, at(1, "warped"), candidates=True),
    "tflite converter: a TensorFlow op": Failure(
        tensorflow_model, tflite_converter, ["head/stretched"], candidates=True
    ),
    "torch.onnx: traced": Failure(_SPECIAL, torch_onnx, ["1/special_i0e"], {"dynamo": False}, candidates=True),
    "torch.onnx: dynamo": Failure(
        torch_program(with_running_maximum), torch_onnx, ["1/cummax"], {"dynamo": True}, candidates=True
    ),
    # The message is about an op that the exporter made, of which the model knows nothing.
    "torch.onnx: decomposed": Failure(_SPECIAL, torch_onnx, [], {"dynamo": True}),
    "torch.onnx: an argument": Failure(
        torch_program(with_adaptive_pools, (1, 1, 12, 12)),
        torch_onnx,
        ["0/adaptive_avg_pool2d", "2/adaptive_avg_pool2d_1"],
        {"dynamo": False},
        candidates=True,
    ),
    "litert-torch: no lowering": Failure(_SPECIAL, litert_torch, ["1/special_i0e"]),
}


if __name__ == "__main__":
    messages = json.loads(MESSAGES.read_text()) if MESSAGES.exists() else {}
    for name in [name for name in FAILURES if re.search("".join(sys.argv[1:]), name)]:
        with tempfile.TemporaryDirectory() as folder:
            messages[name] = FAILURES[name].provoke(Path(folder))
        MESSAGES.write_text(
            json.dumps({name: messages[name] for name in FAILURES if name in messages}, indent=1) + "\n"
        )
