"""How often `compare` names a planted fault first, in each precision.

Small models with random weights go through real exporters, converters and quantisers (twins.py). One node of such a
twin then gets a wrong op, attribute, axis, operand order or weight, or a wrong scale (down to 10% off), zero point or
quantisation axis. The file is compared with its float32 source, on fresh samples of the calibration distribution. Of
the 40 faults in each precision 26 are in transformers, half are in files stripped of names and metadata, and in half
the twin is given first. Each sound twin is compared too, once as it is and once stripped. The splits `tune` and `test`
share no architecture and no seed: look at single cases of the first only, and report the second.

A fault counts if it passes two tests against the sound twin, on the file's own runtime. Half-precision ONNX is widened
to float32 for them. Sizes are root mean squares.

1. On the first sample, the node's result moves by more than its rounding. That is one step if the result is quantised
   (the coarser step, if the fault changed it), 2% if the node reads quantised values, four unit roundoffs in half
   precision, and otherwise 1e-4.
2. The change reaches the output, over 64 other samples. Where activations are rounded to int8, any change at all
   rounds later values differently, so the squared error against the framework's output must grow by four standard
   errors. Elsewhere the output must move by 1e-4, or by a unit roundoff in half precision. So a rescaling that the next
   node undoes is no fault.

A fault is named first only if the first divergence is that very node. A node that only prepares a weight, such as its
dequantise, counts as the first layer that uses the weight. An activation's quantise or dequantise counts as itself or
as the layer that produces the activation, and a dequantise also as a layer that reads it. This holds for the planted
node and for the named one alike. The Cast and two Muls that rescale a MatMulInteger or ConvInteger count as that
operator. In TFLite an activation's scale and zero point belong to its producer and its readers.

A fault is noticed if the status is "mismatch". Runs on the file's own runtime are off, so that only the comparison is
measured. The files are made on first use and kept in build/benchmarks, or where MODELSPAN_BENCHMARK_CACHE says.
"""

import argparse
import warnings
from collections import Counter
from functools import cache

import span
from benchmarks.precision_faults.architectures import ARCHITECTURES, samples
from benchmarks.precision_faults.planting import cases, inputs_files
from benchmarks.precision_faults.twins import FOLDER, PRECISIONS, TOOLS
from benchmarks.verdicts import judge

COLUMNS = ("Faults", "Named first", "Noticed", "Called ok", "Crashes", "Sound pairs", "With a fault", "Not ok")


@cache
def source_module(path):
    return span.load(FOLDER / path)


def measure(case, count, verbose):
    data = samples(case.architecture, "compared", count)
    verdict = judge(lambda: source_module(case.source), FOLDER / case.twin, data, twin_first=case.twin_first)
    if case.fault:
        right = verdict.named in case.accepted
        counts = {"Faults": 1, "Named first": right, "Noticed": verdict.status == "mismatch"}
        counts["Called ok"] = verdict.status == "ok"
    else:
        right = verdict.status == "ok"
        counts = {"Sound pairs": 1, "With a fault": verdict.named is not None, "Not ok": not right}
    if verbose and not right:
        paths = [FOLDER / case.source, FOLDER / case.twin][:: -1 if case.twin_first else 1]
        print(f"\n{case.id}: {case.architecture}, {case.tool}{', stripped' * case.stripped}")
        print(f"  planted  {case.fault or 'nothing'}\n  got      {verdict}\n  files    {paths[0]} {paths[1]}")
        print("  inputs  ", *inputs_files(case.architecture), flush=True)
    return Counter({**counts, "Crashes": verdict.status == "crash"})


def print_row(title, counts):
    cells = {column: f"{counts[column]:d}" for column in COLUMNS}
    cells["Named first"] += f" ({counts['Named first'] / max(counts['Faults'], 1):.1%})"
    print("|", " | ".join([title, *cells.values()]), "|")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    parser.add_argument("--precision", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    parser.add_argument("--model", choices=ARCHITECTURES, nargs="+", default=ARCHITECTURES)
    parser.add_argument("--tool", choices=TOOLS, nargs="+", default=TOOLS)
    parser.add_argument("--case", nargs="+", metavar="ID", help="only these, as --verbose names them")
    parser.add_argument("--only", choices=["sound", "faulty"])
    parser.add_argument("--samples", type=int, default=4, help="how many samples `compare` is given")
    parser.add_argument("--verbose", action="store_true", help="list each miss, and each sound pair that is not ok")
    return parser.parse_args()


def selected(arguments, precision):
    split = arguments.case[0].partition("-")[0] if arguments.case else arguments.split
    return [
        case
        for case in cases(split, precision)
        if case.architecture in arguments.model and case.tool in arguments.tool
        if arguments.only != ("sound" if case.fault else "faulty")
        if not arguments.case or case.id in arguments.case
    ]


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    rows = {
        precision: sum((measure(case, arguments.samples, arguments.verbose) for case in chosen), Counter())
        for precision in arguments.precision
        if (chosen := selected(arguments, precision))
    }
    print(f"\n| Precision | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for title, counts in {**rows, "All": sum(rows.values(), Counter())}.items():
        print_row(title, counts)


if __name__ == "__main__":
    main()
