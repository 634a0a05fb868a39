"""The time of `span compare`, beside a script that only subtracts the outputs, and as models grow.

For BERT-base (128 tokens), ResNet-50 and whisper-tiny's encoder, with random weights, `span compare A.pt2 B.onnx` is
timed as a whole process. So is its peer, a script that loads the files in torch and onnxruntime, runs each once and
subtracts. Both use their default threads. For growth, `span.compare` is timed alone, once its libraries are loaded,
on an ONNX model against a copy, which has no names unless it loops. Every comparison must say "ok". Each figure
is the median of five fresh processes, which take turns with those that they are measured against.
"""

import argparse
import functools

import numpy as np

from benchmarks import models
from benchmarks.faults import strip_onnx
from benchmarks.fresh import RUNS, measure, row

WIDTH = 16
SUBTRACT = """
import sys, onnxruntime, torch
program, session = torch.export.load(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
inputs = program.example_inputs[0]
with torch.no_grad():
    expected = program.module()(*inputs).numpy()
[actual] = session.run(None, {value.name: x.numpy() for value, x in zip(session.get_inputs(), inputs)})
print(abs(actual - expected).max())
"""


def _process(*arguments):
    command = f"[sys.executable, *{list(map(str, arguments))}]"
    return "import subprocess", f"subprocess.run({command}, check=True, stdout=sys.stderr)"


def against_subtracting(title, name, runs):
    files = models.exported(name), models.torch_onnx(name)
    ours, peer = measure(_process("-m", "span", "compare", *files), _process("-c", SUBTRACT, *files), runs=runs)
    row(f"`span compare`, {title}", ours.seconds, peer.seconds, "load, run and subtract")


def _outputs(count):
    """Many heads on one trunk."""
    heads = [f"y{i} = MatMul(trunk, w{i})" for i in range(count)]
    return ["trunk = Tanh(x)", *heads], [f"y{i}" for i in range(count)], count


def _nodes(count):
    """Residual blocks of four nodes, each with a weight of its own."""
    block = "p{0} = MatMul(v{0}, w{0})  t{0} = Tanh(p{0})  s{0} = Add(t{0}, x)  v{1} = Sin(s{0})"
    blocks = count // 4
    return ["v0 = Neg(x)", *(block.format(i, i + 1) for i in range(blocks))], [f"v{blocks}"], blocks


def _turns(count):
    """A recurrent cell in a Loop, which reads a new row of its input at each turn."""
    loop = f"""
        turns = Constant<value_int = {count}>()
        rows = MatMul(mixing, x)
        y = Loop(turns, , x) <body = cell (int64 turn, bool going, float[1, {WIDTH}] state)
                                       => (bool still, float[1, {WIDTH}] next) {{
            still = Identity(going)  row = Gather(rows, turn)  product = MatMul(state, w0)
            total = Add(product, row)  next = Tanh(total)
        }}>"""
    return [loop], ["y"], 1


GROWTH = {"outputs": (_outputs, 40), "nodes": (_nodes, 400), "turns": (_turns, 100)}


@models.cached(".onnx")
def growing(path, kind, count, names):
    import onnx

    nodes, outputs, weights = GROWTH[kind][0](count)
    row_type = f"float[1, {WIDTH}]"
    signature = f"({row_type} x) => ({', '.join(f'{row_type} {name}' for name in outputs)})"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {signature} {{ {" ".join(nodes)} }}')
    random = np.random.default_rng(0)
    shapes = {f"w{i}": (WIDTH, WIDTH) for i in range(weights)} | ({"mixing": (count, 1)} if kind == "turns" else {})
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f"), name))
    # A loop's body reads outer tensors by name, so those names stay.
    if names == "stripped" and kind != "turns":
        strip_onnx(model)
    path.write_bytes(model.SerializeToString())


def ten_times(kind, runs):
    def job(count):
        files = [str(growing(kind, count, names)) for names in ("named", "stripped")]
        setup = "import onnxruntime, span; from span import compare; from importers import from_onnx"
        return setup, f"report = compare(*{files}); assert report.ok, str(report)"

    count = GROWTH[kind][1]
    large, small = measure(job(10 * count), job(count), runs=runs)
    row(f"{10 * count:,} {kind}", large.seconds, small.seconds, f"{count} {kind}")


_MODELS = {"bert": "BERT-base", "resnet50": "ResNet-50", "whisper": "whisper-tiny's encoder"}
JOBS = {name: functools.partial(against_subtracting, title, name) for name, title in _MODELS.items()}
JOBS |= {kind: functools.partial(ten_times, kind) for kind in GROWTH}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=JOBS, nargs="+", default=JOBS)
    parser.add_argument("--runs", type=int, default=RUNS)
    arguments = parser.parse_args()
    print("| Work | Modelspan | Peer | Ratio |\n|---|---|---|---|")
    for name in arguments.only:
        JOBS[name](arguments.runs)


if __name__ == "__main__":
    main()
