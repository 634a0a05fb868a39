"""Import time and memory beside OpenVINO and torch: `python -m benchmarks.import_speed [JOB ...]`.

Each figure is the median of five fresh processes whose libraries are already loaded. Spans are on.
"""

import sys

from benchmarks import models
from benchmarks.fresh import measure, row

OPENVINO = "import openvino; core = openvino.Core()"


def ours(framework, path, options=""):
    # This importer reads its schemas from TensorFlow, which it would otherwise load on first use.
    schemas = "; import tensorflow" if framework == "tensorflow" else ""
    return f"import span; from importers import from_{framework}{schemas}", f"mod = span.load({str(path)!r}{options})"


def against_openvino(work, framework, path):
    mine, theirs = measure(ours(framework, path), (OPENVINO, f"model = core.read_model({str(path)!r})"))
    row(f"Import {work}", mine.seconds, theirs.seconds, "OpenVINO `read_model`")
    return mine


def onnx():
    path = models.torch_onnx("bert")
    cost = against_openvino("BERT-base from ONNX", "onnx", path)
    row("Memory that this import adds", cost.added_megabytes, path.stat().st_size / 1e6, "the file", "MB")


def pt2():
    path = models.exported("bert")
    mine, theirs = measure(ours("pytorch", path), ("import torch", f"program = torch.export.load({str(path)!r})"))
    row("Import BERT-base from `.pt2`", mine.seconds, theirs.seconds, "`torch.export.load`")


def tflite():
    against_openvino("ResNet-50 from TFLite", "tflite", models.tflite_resnet50())


def graphdef():
    against_openvino("ResNet-50 from a frozen GraphDef", "tensorflow", models.frozen_resnet50())


def chain():
    against_openvino("an ONNX chain of 100,000 nodes", "onnx", models.chain(100_000))


def spans():
    for work, path in [("BERT-base", models.torch_onnx("bert")), ("the chain", models.chain(100_000))]:
        on, off = measure(ours("onnx", path), ours("onnx", path, ", spans=False"))
        row(f"Cost of spans, {work}", on.seconds, off.seconds, "`spans=False`")


def huge():
    [cost] = measure(ours("onnx", models.external_data(10)))
    row("Peak memory of the process, importing 10 GB of external data", cost.peak_megabytes, 1e4, "the data", "MB")


def scaling():
    for work, statement in {
        "import": "span.load(path)",
        "print": "str(mod)",
        "optimise": "optimize(mod)",
        "export": "to_onnx(mod)",
        "partition": "partition_for_tensorrt(mod)",
    }.items():
        loaded = "import onnx, span; from span import *; from importers import from_onnx; path = {!r}"
        loaded += "" if work == "import" else "; mod = span.load(path)"
        jobs = [(loaded.format(str(models.chain(length))), f"result = {statement}") for length in (100_000, 10_000)]
        large, small = measure(*jobs)
        row(f"Ten times the nodes: {work}", large.seconds, small.seconds, "10,000 nodes")


def startup():
    commands = [["-m", "span", "--help"], ["-c", "import numpy"]]
    run = "subprocess.run([sys.executable, *{}], check=True, capture_output=True)"
    mine, theirs = measure(*(("import subprocess", run.format(command)) for command in commands))
    row("`span --help`", mine.seconds, theirs.seconds, '`python -c "import numpy"`')


JOBS = {job.__name__: job for job in (onnx, pt2, tflite, graphdef, chain, spans, huge, scaling, startup)}

if __name__ == "__main__":
    print("| Work | Modelspan | Peer | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        JOBS[name]()
