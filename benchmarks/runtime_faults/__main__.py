"""How well `compare(on=...)` locates a runtime's fault, and how small a file `reduce` leaves, beside Polygraphy.

Each case wraps onnxruntime or LiteRT so that one node's result is wrong, or is refused. In half of the cases that
happens only while two or three nodes in a row are fused. A fault is located if the report has one fault, whose span
holds the planted nodes and at most three in all. A reduced file counts if it has at most five nodes and, on its saved
inputs, still fails against the runtime without the fault. The runs include that of the untouched file.
"""

import argparse
import itertools
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import span
from benchmarks.runtime_faults import networks
from benchmarks.runtime_faults.files import opened
from benchmarks.runtime_faults.peer import reduced_by_polygraphy
from benchmarks.runtime_faults.planting import inner_values, planted
from span.support.native_log import native_log_muted
from tests.support.shared_models import ENTRIES, model_inputs, model_path

# Each model, with its number of cases. The search was developed on none of them.
GENERATED = {
    "convolutional.onnx": (networks.convolutional, 20),
    "transformer.onnx": (networks.transformer, 20),
    "mobile.tflite": (networks.mobile, 12),
}
PUBLIC = {"onnx/mnist_cntk.onnx": 4, "onnx/yunet_dynamic.onnx": 4, "tflite/resnet8_float.tflite": 4}
_STILL_FAILS = 1e-3


def located(path, inputs, values, runtime, folder):
    faults = span.compare(path, inputs=inputs, on=runtime).faults
    names = {origin.node for row in faults for origin in row.span.origins if not origin.recovered}
    return len(faults) == 1 and len(names) <= 3 and names >= {node.name for node in runtime.chain}, len(names)


def reduced(path, inputs, values, runtime, folder):
    try:
        span.reduce(path, on=runtime, inputs=inputs).save(folder)
    except span.UsageError as error:
        print(error)
        return False, len(opened(path).nodes)
    return _assessed(Path(folder, f"model{path.suffix}"), dict(np.load(Path(folder, "inputs.npz"))), runtime)


def peer(path, inputs, values, runtime, folder):
    result = reduced_by_polygraphy(path, inputs, values, runtime, folder)
    return _assessed(result, values, runtime) if result else (False, len(opened(path).nodes))


def _assessed(path, inputs, runtime):
    count, runs = len(opened(path).nodes), runtime.runs
    fails = runtime.shows(path, inputs, _STILL_FAILS)
    runtime.runs = runs
    return fails and count <= 5, count


def models(is_public, seed, folder):
    """Each model's path, inputs and number of cases."""
    if is_public:
        return [(model_path(file), model_inputs(file, seed), count) for file, count in PUBLIC.items()]
    generator = np.random.default_rng(seed)
    return [(folder / name, build(folder / name, generator), count) for name, (build, count) in GENERATED.items()]


def measure(path, inputs, count, tools, seed, verbose):
    values = inner_values(path, inputs)
    for runtime in itertools.islice(planted(path, inputs, values, seed), count):
        for name, tool in tools.items():
            if tool is peer and path.suffix != ".onnx":
                continue
            runtime.runs = 0
            with tempfile.TemporaryDirectory() as folder:
                good, nodes = tool(path, inputs, values, runtime, folder)
            if verbose or not (good or tool is peer):
                case = f"{path.name}, {runtime.kind} in {[node.name[:40] for node in runtime.chain]}"
                print(f"{name}: {'good' if good else 'MISSED'}, {nodes} nodes, {runtime.runs} runs: {case}", flush=True)
            yield (name, path.suffix[1:], "fused" if runtime.chain[1:] else "alone"), (good, runtime.runs, nodes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tools = {"compare": located, "reduce": reduced, "polygraphy": peer}
    parser.add_argument("--public", action="store_true", help="Take public models instead of generated ones.")
    parser.add_argument("--tools", nargs="+", choices=tools, default=list(tools))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    if arguments.public and not ENTRIES:
        return print("skipped: needs the folder of public models (set MODELSPAN_MODELS)")
    results, chosen = defaultdict(list), {name: tools[name] for name in arguments.tools}
    with native_log_muted(), tempfile.TemporaryDirectory() as folder:
        for model in models(arguments.public, arguments.seed, Path(folder)):
            for key, result in measure(*model, chosen, arguments.seed, arguments.verbose):
                results[key].append(result)
    print("| Tool | Format | Fault | Good | Runs, median (most) | Nodes, median (most) |\n|---|---|---|---|---|---|")
    for key, rows in sorted(results.items()):
        good, *counts = zip(*rows, strict=True)
        figures = [f"{statistics.median(column):g} ({max(column)})" for column in counts]
        print(f"| {' | '.join([*key, f'{sum(good)} of {len(good)}', *figures])} |")


if __name__ == "__main__":
    main()
