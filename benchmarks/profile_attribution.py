"""How much of a runtime's kernel time `profile` attributes to source nodes, with all its optimisations on."""

import argparse
import tempfile
from collections import Counter

import span
from benchmarks import models
from span.data.generation import complete_inputs


def from_own_profile(path):
    """As a user would record it, so that the optimised graph is not at hand."""
    import onnxruntime

    mod, options = span.load(path), onnxruntime.SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/run"
        session = onnxruntime.InferenceSession(path, options)
        for _ in range(4):
            session.run(None, complete_inputs(mod, None, 0))
        return span.profile(mod, recorded=session.end_profiling())


WAYS = {
    ".pt2, --target onnxruntime": lambda name: span.profile(models.exported(name), target="onnxruntime"),
    ".onnx, --on onnxruntime": lambda name: span.profile(models.torch_onnx(name), on="onnxruntime"),
    ".onnx, --recorded by onnxruntime": lambda name: from_own_profile(models.torch_onnx(name)),
    ".onnx, --on openvino": lambda name: span.profile(models.torch_onnx(name), on="openvino"),
    ".tflite, --on litert": lambda name: span.profile(models.litert_torch(name), on="litert"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run the ways whose names hold this text.")
    only = parser.parse_args().only
    print("| Model | Way | Kernels | Attributed | Not attributed |\n|---|---|---|---|---|")
    for name in ("resnet50", "minilm"):
        for way in (way for way in WAYS if only in way):
            report = WAYS[way](name)
            rest = Counter(kernel.kernel for kernel in report.kernels if kernel.expr is None)
            listed = ", ".join(f"{count} {kernel}" for kernel, count in rest.most_common())
            print(f"| {name} | {way} | {len(report.kernels)} | {report.attributed:.1%} | {listed} |", flush=True)


if __name__ == "__main__":
    main()
