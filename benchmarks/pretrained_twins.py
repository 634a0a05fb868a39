"""What `compare` says of eight pretrained models against their own conversions, in which nothing was planted.

Trained weights have outliers, dead channels and masks, which random ones lack. Each `.pt2` is compared on one real
sample with what each tool makes of it at its defaults. Every fault that is listed is a false alarm, or the tool's own.
"""

import argparse
import contextlib
import io
import logging
import warnings

import span
from benchmarks.precision_faults.twins import Calibration, write_float16
from benchmarks.precision_search import tools
from benchmarks.precision_search.networks import FURTHER, NETWORKS, cached, floats, samples, torch_model
from span.debug.places import name_of


@cached(".pt2")
def program(path, name):
    import torch

    torch.export.save(torch.export.export(*torch_model(name)), path)


@cached(".onnx")
def by_onnxruntime(path, name, form):
    import onnx
    from onnxruntime import quantization

    if form == "float16":
        write_float16(floats(name), path)
    elif form == "dynamic":
        model = onnx.load(floats(name))
        # The quantiser transposes Gemm's weights, and then stumbles over their recorded shapes.
        del model.graph.value_info[:]
        quantization.quantize_dynamic(model, path)
    else:
        options = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(floats(name), path, Calibration(samples(name)[0][:4]), **options)


@cached(".tflite")
def by_litert_torch(path, name):
    import litert_torch

    litert_torch.convert(*torch_model(name)).export(str(path))


@cached(".tflite")
def by_ai_edge(path, name, recipe_name):
    from ai_edge_quantizer import quantizer, recipe

    job = quantizer.Quantizer(str(by_litert_torch(name)), getattr(recipe, recipe_name)())
    inputs = (sample["x"] for sample in samples(name)[0][:3])
    feeds = [{"args_0": x.astype("int32") if x.dtype.kind == "i" else x} for x in inputs]
    ranges = job.calibrate({"serving_default": feeds}, num_threads=1) if job.need_calibration else None
    job.quantize(ranges, enable_progress_bar=False, enable_progress_report=False).export_model(str(path))


TOOLS = {
    "float16": lambda name: by_onnxruntime(name, "float16"),
    "qdq": tools.int8,
    "qoperator": lambda name: by_onnxruntime(name, "qoperator"),
    "dynamic": lambda name: by_onnxruntime(name, "dynamic"),
    "nncf": tools.nncf_int8,
    "litert-torch": by_litert_torch,
    "ai-edge-dynamic": lambda name: by_ai_edge(name, "dynamic_wi8_afp32"),
    "ai-edge-static": lambda name: by_ai_edge(name, "static_wi8_ai8"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=[*NETWORKS, *FURTHER], default=[*NETWORKS, *FURTHER])
    parser.add_argument("--tools", nargs="*", choices=list(TOOLS), default=list(TOOLS))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print("| Model | Tool | Status | Faults | The first |\n|---|---|---|---|---|")
    for name in arguments.models:
        for tool in arguments.tools:
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    files = program(name), TOOLS[tool](name)
            # NNCF raises the first on a weight that is computed.
            except (AttributeError, ValueError) as error:
                print(f"| {name} | {tool} | not converted | | {error} |")
                continue
            report = span.compare(*files, inputs=[samples(name)[0][0]["x"]], on="none")
            first = f"{name_of(fault.span)}: {fault.note[-90:]}" if (fault := report.first_divergence) else ""
            print(f"| {name} | {tool} | {report.status} | {len(report.faults)} | {first} |", flush=True)


if __name__ == "__main__":
    main()
