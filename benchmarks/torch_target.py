"""The torch target beside eager torch, at batch 1: `python -m benchmarks.torch_target [cpu|cuda]`."""

import statistics
import sys
import time

import torch

import span
from benchmarks.fresh import row
from benchmarks.models import exported, torch_model
from span.errors import counted

ROUNDS = 21


def median_seconds(jobs, device):
    """The jobs take turns, so that drift touches them alike. The first rounds only warm up."""
    samples = [[] for _ in jobs]
    for _ in range(3 + ROUNDS):
        for job, times in zip(jobs, samples, strict=True):
            started = time.perf_counter()
            job()
            if device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
    return [statistics.median(times[-ROUNDS:]) for times in samples]


def compare(name, title, device):
    executor = span.create_executor("graph", span.load(exported(name)), device, "torch", return_tensors=True)
    ours = executor.evaluate()
    model, inputs = torch_model(name)
    model, inputs = model.to(device), [tensor.to(device) for tensor in inputs]
    with torch.inference_mode():
        expected = model(*inputs)
        torch.testing.assert_close(ours(*inputs), expected, rtol=1e-2, atol=1e-3 * float(expected.abs().max()))
        seconds = median_seconds([lambda: ours(*inputs), lambda: model(*inputs)], device)
    where = torch.cuda.get_device_name() if device == "cuda" else f"CPU, {counted(torch.get_num_threads(), 'thread')}"
    row(f"{title} ({where})", *(1e3 * each for each in seconds), "eager torch", "ms")


def main(device="cpu"):
    # Eager convolutions would otherwise use TF32, and the target's do not.
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    compare("resnet50", "Run ResNet-50", device)
    compare("bert", "Run BERT-base on 128 tokens", device)


if __name__ == "__main__":
    main(*sys.argv[1:])
