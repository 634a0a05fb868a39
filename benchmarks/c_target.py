"""The c target on one thread, beside LiteRT's reference kernels and onnxruntime running our ONNX export.

Needs the folder of public models (MODELSPAN_MODELS). Each time is a whole call from Python.
"""

import os
import sys
import tempfile
import time

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import span
from tests.support.shared_models import ENTRIES, load_model, model_inputs, model_path
from tests.support.tflite_reference import Reference

MODELS = ("resnet8_float", "resnet8_int8", "kws_dscnn_hybrid")
ROUNDS = 15
ROUND_SECONDS = 0.03


def fastest(*calls):
    """The least processor time of each call. They take turns, so that other load on the machine touches them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for number, call in enumerate(calls):
            end = time.thread_time() + ROUND_SECONDS
            while (started := time.thread_time()) < end:
                call()
                best[number] = min(best[number], time.thread_time() - started)
    return best


def arena_bytes(mod):
    with tempfile.TemporaryDirectory() as folder:
        return span.to_c(mod, folder).arena


def report(name):
    file = f"tflite/{name}.tflite"
    mod, inputs = load_model(file, static=True), list(model_inputs(file).values())
    compiled = span.create_executor("graph", mod, target="c").evaluate()
    exported = span.create_executor("graph", mod, target="onnxruntime", threads=1).evaluate()
    reference = Reference(model_path(file).read_bytes())
    ours, litert, runtime = fastest(lambda: compiled(*inputs), lambda: reference(inputs), lambda: exported(*inputs))
    times = " | ".join(f"{seconds * 1e3:.3f} ms" for seconds in (ours, litert, runtime))
    print(f"| `{name}` | {times} | {litert / ours:.1f} | {ours / runtime:.2f} | {arena_bytes(mod):,} |", flush=True)


if __name__ == "__main__":
    if not ENTRIES:
        sys.exit("set MODELSPAN_MODELS to the folder of public models")
    print("| Model | C | LiteRT reference | onnxruntime | Reference / C | C / onnxruntime | Arena, bytes |")
    print("|---|---|---|---|---|---|---|")
    for model in MODELS:
        report(model)
