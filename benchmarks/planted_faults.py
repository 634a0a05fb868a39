"""How often `compare` names a planted fault first.

One side of each pair of equal models gets a single fault in its file, at a node drawn at random, and every
second file also loses all its names and metadata. It is a hit only if the first divergence is that very node.
"""

import argparse
import itertools
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import span
from benchmarks import faults, models
from span.data.generation import complete_inputs
from tests.support.shared_models import FOLDER

# A fault changes the output if it moves an element by more than this share of the largest.
CHANGE = 1e-5


class Twins(NamedTuple):
    title: str
    sound: object
    edited: Path
    plant: object
    shape: tuple
    count: int
    highest: float = 1.0


def all_twins():
    def shared(name, **options):
        return span.load(FOLDER / name, **options)

    onnx, tflite, graphdef = faults.plant_in_onnx, faults.plant_in_tflite, faults.plant_in_graphdef
    pitch, image = (1, 43844, 1), (1, 24, 32, 1)
    sound = shared("tflite/basic_pitch.tflite")
    yield Twins("Basic Pitch: TFLite, ONNX", sound, FOLDER / "onnx/basic_pitch.onnx", onnx, pitch, 42)
    sound = shared("tensorflow/basic_pitch")
    yield Twins("Basic Pitch: SavedModel, TFLite", sound, FOLDER / "tflite/basic_pitch.tflite", tflite, pitch, 42)
    sound, edited = shared("tensorflow/resnet8.h5"), FOLDER / "tflite/resnet8_float.tflite"
    yield Twins("ResNet-8: Keras, TFLite", sound, edited, tflite, (1, 32, 32, 3), 48, highest=255)
    sound, edited = shared("pytorch/steerable_nafx.pt", shape={"x": (1, 1, 16384)}), FOLDER / "onnx/steerable_nafx.onnx"
    yield Twins("Steerable NAFX: TorchScript, ONNX", sound, edited, onnx, (1, 1, 16384), 42)
    sound = shared("tensorflow/fsrcnn_x3_ckpt", shape={"IteratorGetNext": image}, outputs=["NCHW_output"])
    yield Twins("FSRCNN: checkpoint, frozen graph", sound, FOLDER / "tensorflow/fsrcnn_x3.pb", graphdef, image, 42)
    sound = span.load(models.exported("minilm"))
    yield Twins("MiniLM: torch.export, ONNX", sound, models.torch_onnx("minilm"), onnx, (), 30)


def imported(data, shape):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(data)
        try:
            return span.load(path, mmap=False)
        except span.errors.MissingShapeError as error:
            return span.load(path, shape={error.name: shape}, mmap=False)


def changed(outputs, expected):
    return any(
        new.shape != old.shape or not np.abs(new - old).max() <= CHANGE * np.abs(old).max()
        for new, old in zip(outputs, expected, strict=True)
    )


def measure(twins, seed, scale, verbose):
    """Counts for one pair. A draw that no longer loads or runs, or that leaves the output as it was, is made again."""
    random = np.random.default_rng(seed)
    data = twins.edited.read_bytes()
    unchanged = imported(data, twins.shape)
    given = [random.uniform(0, twins.highest, twins.shape).astype(np.float32)] if twins.shape else None
    inputs = list(complete_inputs(twins.sound, given, seed).values())
    expected = span.run(unchanged, inputs)
    counts = Counter()
    for a, b in itertools.permutations([twins.sound, unchanged]):
        counts["alarms"] += not span.compare(a, b, inputs).ok
    for draw in itertools.count():
        if (number := counts["planted"]) >= twins.count * scale:
            return counts
        kind, strip, first = faults.KINDS[number % 3], number % 2 == 1, number % 4 >= 2
        faulty, node = twins.plant(data, kind, random, strip)
        try:
            mod = imported(faulty, twins.shape)
            if not changed(span.run(mod, inputs), expected):
                counts["harmless"] += 1
                continue
        except span.SpanError:
            continue
        report = span.compare(mod, twins.sound, inputs) if first else span.compare(twins.sound, mod, inputs)
        row = report.first_divergence
        named = row and (row.span if first else row.other_span).origins[0].node
        counts.update(planted=1, stripped=strip, hits=named == node, stripped_hits=strip and named == node)
        counts.update(noticed=not report.ok, alone=len(report.faults) == 1)
        if verbose and (named != node or len(report.faults) > 1):
            print(f"  draw {draw}, {kind}, {first=}: {node[:70]} -> {str(named)[:70]}, {len(report.faults)} faults")


def print_row(title, counts):
    planted, hits, stripped = counts["planted"], counts["hits"], counts["stripped"]
    cells = [title, planted, f"{hits} ({hits / planted:.1%})", f"{counts['stripped_hits']} of {stripped}"]
    print("|", " | ".join(map(str, [*cells, counts["noticed"], counts["alone"], counts["alarms"]])), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="plant this many times as many faults")
    parser.add_argument("--only", default="", help="the pairs whose title holds this")
    parser.add_argument("--verbose", action="store_true", help="list each miss")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Pair | Faults | Named first | Of those stripped | Noticed | Reported alone | False alarms |")
    print("|---|---|---|---|---|---|---|")
    total = Counter()
    for twins in all_twins():
        if arguments.only in twins.title:
            with np.errstate(all="ignore"):
                total.update(counts := measure(twins, arguments.seed, arguments.scale, arguments.verbose))
            print_row(twins.title, counts)
    print_row("All", total)
    print(f"\n{total['harmless']} more faults left the output unchanged, and were not counted.")


if __name__ == "__main__":
    main()
