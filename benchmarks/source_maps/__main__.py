"""How many nodes of a converted file get their module and line back from `original=`.

Each network goes through real converters in a run that keeps names (conversions.py). The names tell which modules and
lines each node came from (truth.py), and are then stripped, with all metadata. The stripped file is loaded with its
original. The splits `tune` and `test` share no network: look at single cases of the first only, and report the second.

The nodes that count are those that do arithmetic on values which depend on the inputs. Those that only move, cast,
quantise or dequantise do not. A node is right if the module and the line of its span are one of its true places, and
wrong if they are any other. Where the names tell nothing of a node, as of a TFLite file's output, it is left out, and
counted as unnamed. Functional Keras models have modules and no lines, and their arithmetic outside layers has neither.

The files are made on first use and kept in build/benchmarks, or where MODELSPAN_BENCHMARK_CACHE says.
"""

import argparse
import contextlib
import json
import logging
import re
import warnings
from collections import Counter
from functools import cache

import span
from benchmarks import faults
from benchmarks.precision_faults.architectures import seeded
from benchmarks.source_maps.cases import TOOLS, cases
from benchmarks.source_maps.truth import place_of
from importers import from_onnx, from_tflite
from span.debug.sourcemap.nodes import Graph

COLUMNS = ("Files", "Nodes", "Right", "No line", "Wrong", "Unnamed")


@cache
def original(path):
    return span.load(path)


def is_among(place, truth, tool):
    scope, line = place
    if tool in ("legacy-onnxslim", "onnxruntime-transformers"):
        # The legacy exporter numbers a module's second call, as in `act_1`.
        truth = [*truth, *([re.sub(r"_\d+(?=\.|$)", "", other), at] for other, at in truth)]
    if tool.startswith("keras"):
        # Below the layer, a scope is TensorFlow's own, as in `dense/Tensordot`.
        scope, truth = scope.partition("/")[0], [[other.partition("/")[0], at] for other, at in truth]
    return [scope, line] in truth


def with_fault(case):
    """The file's module, with one wrong op, attribute or weight."""
    random, is_onnx = seeded(*case), case.file.suffix == ".onnx"
    plant, importer = (faults.plant_in_onnx, from_onnx) if is_onnx else (faults.plant_in_tflite, from_tflite)
    for kind in [*random.permutation(faults.KINDS)] * 3:
        # The file may have no place for this kind, or be left with shapes that do not fit.
        with contextlib.suppress(ValueError, span.SpanError):
            return importer(plant(case.file.read_bytes(), kind, random, strip=False)[0])[0]
    raise LookupError(f"{case.file} has no place for a fault")


def measure(case, verbose, faulty=False):
    record = json.loads(case.record.read_text())
    if "failure" in record:
        print(f"  {case.tool} cannot convert {case.network}: {' '.join(record['failure'].split())[:120]}")
        return Counter()
    mod, counts = with_fault(case) if faulty else span.load(case.file), Counter(Files=1)
    try:
        found = span.map_sources(mod, original(case.original))
        nodes, unmapped = found.arithmetic, found.unmapped
    except span.UsageError as error:
        print(f"  {case.tool}, {case.network}: {error.message.splitlines()[0]}")
        nodes = unmapped = Graph(mod).arithmetic
    for node in nodes:
        truth = [place for place in record["places"][node.node] if any(place)]
        if not truth:
            counts["Unnamed"] += 1
            continue
        verdict = "Right" if is_among(place_of(node), truth, case.tool) else "Wrong"
        verdict = "No line" if node in unmapped or not any(place_of(node)) else verdict
        counts.update(["Nodes", verdict])
        if verbose and verdict != "Right":
            print(
                f"  {verdict}: {case.tool}, {case.network}, {node.op_type} {node.node}: {place_of(node)}, not {truth}"
            )
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=("tune", "test"), default="test")
    parser.add_argument("--tool", action="append", choices=TOOLS, help="Only this one; may be repeated.")
    parser.add_argument("--network", action="append", help="Only this one; may be repeated.")
    parser.add_argument("--faults", action="store_true", help="First plant a fault in each file.")
    parser.add_argument("--verbose", action="store_true", help="List each node that is not right.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("span").setLevel(logging.ERROR)
    rows = {tool: Counter() for tool in options.tool or TOOLS}
    for case in cases(options.split, rows, options.network):
        rows[case.tool].update(measure(case, options.verbose, options.faults))
    rows["All"] = sum(rows.values(), Counter())
    print(f"| Tool | {' | '.join(COLUMNS)} | Share right |\n|{'---|' * (len(COLUMNS) + 2)}")
    for tool, counts in rows.items():
        share = counts["Right"] / max(counts["Nodes"], 1)
        print(f"| {tool} | {' | '.join(str(counts[column]) for column in COLUMNS)} | {share:.1%} |")


if __name__ == "__main__":
    main()
