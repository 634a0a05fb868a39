"""What comparing language models costs, in time and in memory.

`time` runs `span compare hf:HuggingFaceTB/SmolLM2-135M-Instruct BUILD --prompt ... --steps 8`, and beside it a program
that only loads both models and generates the same tokens with each. Both are whole processes, with their imports. It
prints the time on the clock, which needs a quiet machine, and the processor's time, with that of the runtime's child
process. Each is the median of five runs, in which the two take turns. The checkpoint is downloaded from the hub.

`memory` compares a float32 checkpoint of 1.1 billion random parameters, in the shape of TinyLlama, with its int4 build.
It prints the peak of the resident memory of the command and its child together, over the size of the two models' files.

The builds are made on first use and kept in build/benchmarks, or where MODELSPAN_BENCHMARK_CACHE says.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import models
from benchmarks.fresh import RUNS

FOLDER = models.FOLDER / "generation"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILDS = ("genai_fp32", "genai_int4", "torchscript", "dynamo")
PROMPT, STEPS = "The capital of France is", 8
BILLION = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
PEER = """
import sys, numpy as np, onnxruntime, torch, transformers
name, path, prompt, steps = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
ids = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
text = model.generate(**ids, do_sample=False, min_new_tokens=int(steps), max_new_tokens=int(steps)).numpy()
session = onnxruntime.InferenceSession(path)
names = [port.name for port in session.get_inputs()]
past = {name: np.zeros((1, 3, 0, 64), np.float32) for name in names if name.startswith("past")}
start = 0
for end in range(text.shape[1] - int(steps), text.shape[1]):
    given = {"input_ids": text[:, start:end], "attention_mask": np.ones((1, end), np.int64), **past}
    given["position_ids"], start = np.arange(start, end)[None], end
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    past = dict(zip(past, session.run(outputs, {name: given[name] for name in names})[1:]))
"""


def build_smollm2(kind, folder):
    import huggingface_hub
    import torch
    import transformers

    from benchmarks.generation_faults.builds import genai_build, torch_export

    checkpoint = huggingface_hub.snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    if kind.startswith("genai"):
        genai_build(checkpoint, folder, kind.partition("_")[2])
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
        torch_export(model.eval(), folder / "model.onnx", dynamo=kind == "dynamo")


def build_billion(checkpoint, folder):
    from benchmarks.generation_faults.builds import genai_build, random_model, save_checkpoint

    if not (checkpoint / "tokenizer.json").exists():
        save_checkpoint(random_model("llama", **BILLION), checkpoint)
    genai_build(checkpoint, folder, "int4")


def built(folder, build, *arguments):
    """In a process of its own, whose memory is then given back."""
    if not (folder / "model.onnx").exists():
        process = multiprocessing.Process(target=build, args=(*arguments, folder))
        process.start()
        process.join()
    return folder


def resident(pid):
    """The bytes that a process and its children hold now."""
    with contextlib.suppress(OSError):  # it has just ended
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return own + sum(map(resident, children))
    return 0


def run(*arguments):
    """The first line that it prints, its seconds on the clock and on the processor, and its peak in bytes."""
    began, peak = time.perf_counter(), 0
    log = FOLDER / "output.txt"
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, resident(process.pid))
        time.sleep(0.05)
    process.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    verdict = next(iter(log.read_text().splitlines()), f"exit status {process.returncode}")
    return verdict, time.perf_counter() - began, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss << 10)


def compare(first, second):
    program = "from span.cli.main import main; main()"
    return run("-c", program, "compare", first, second, "--prompt", PROMPT, "--steps", STEPS)


def generate(path):
    cost = run("-c", PEER, SMOLLM2, path, PROMPT, STEPS)
    assert cost[0] == "exit status 0", cost[0]
    return cost


def measure_time(kinds):
    print("| Build | Clock, s | Peer | Ratio | Processor, s | Peer | Ratio | Verdict |\n" + "|---" * 8 + "|")
    for kind in kinds:
        path = built(FOLDER / f"smollm2_{kind}", build_smollm2, kind) / "model.onnx"
        runs = [(compare(f"hf:{SMOLLM2}", path.parent), generate(path)) for _ in range(RUNS)]
        medians = [[statistics.median(pair[side][at] for pair in runs) for side in (0, 1)] for at in (1, 2)]
        cells = [f"{ours:.1f} | {peer:.1f} | {ours / peer:.2f}" for ours, peer in medians]
        print(f"| {kind} | {' | '.join(cells)} | {runs[0][0][0]} |", flush=True)


def measure_memory():
    checkpoint = FOLDER / "billion"
    folder = built(FOLDER / "billion_int4", build_billion, checkpoint)
    size = sum(path.stat().st_size for path in (*checkpoint.glob("*.safetensors"), *folder.glob("model.onnx*")))
    verdict, _, seconds, peak = compare(checkpoint, folder)
    print(
        f"{verdict}\n{peak / 1e9:.2f} GB at the peak, {peak / size:.2f} times the files; {seconds:.0f} s of processor"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--build", choices=BUILDS, nargs="+", default=BUILDS, help="for time")
    arguments = parser.parse_args()
    measure_time(arguments.build) if arguments.what == "time" else measure_memory()


if __name__ == "__main__":
    main()
