"""Our ONNX export beside torch's own, both on onnxruntime: `python -m benchmarks.onnx_export`.

Both start from one torch model. The two sessions take turns in one process, on one thread each, and
each figure is the median of 30 calls after three to warm up.
"""

import os
import statistics
import time

import numpy as np

import span
from benchmarks import models
from benchmarks.fresh import row
from span.data.generation import complete_inputs

WARM_UP, CALLS = 3, 30


def compare(work, name):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    mod = span.load(models.exported(name))
    sources = [span.to_onnx(mod).SerializeToString(), str(models.torch_onnx(name))]
    sessions = [onnxruntime.InferenceSession(source, options) for source in sources]
    values = complete_inputs(mod).values()
    feeds = [dict(zip((given.name for given in session.get_inputs()), values, strict=True)) for session in sessions]
    seconds, outputs = ([], []), [None, None]
    for _ in range(WARM_UP + CALLS):
        for side, session in enumerate(sessions):
            started = time.perf_counter()
            (outputs[side],) = session.run(None, feeds[side])
            seconds[side].append(time.perf_counter() - started)
    np.testing.assert_allclose(*outputs, rtol=1e-2, atol=1e-3 * np.abs(outputs[1]).max())
    ours, theirs = (statistics.median(times[WARM_UP:]) * 1e3 for times in seconds)
    row(f"Run our export of {work}", ours, theirs, "torch's export", "ms")


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Work | Modelspan | Peer | Ratio |\n|---|---|---|---|")
    compare("ResNet-50", "resnet50")
    compare("MiniLM, 128 tokens", "minilm")
