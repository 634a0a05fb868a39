"""How often `compare` names the step and the module of a fault that shows in decoding.

Small checkpoints with random weights go through torch's two exporters and onnxruntime-genai's builder, in float32 and
in int4. Each build has one fault of a kind that people report, planted in the Python that is exported (in_source.py)
or in the builder's file (in_file.py). It is compared with its sound checkpoint on a prompt and eight steps. The splits
`tune` and `test` share no family and no seed: look at single cases of the first only, and report the second.

The right step is the first whose logits are off by 1e-4 of the largest, in a plain loop that runs the faulty float32
model. A fault that moves none so far is not counted. The right module is the one that the fault was planted in, or one
inside it. For a wrong cache that is the attention which reads it, and for the mask on padding the first attention. For
positions and the rotary base it is the embedding of positions, or the first attention, which applies it.

Each sound build is compared too. In int4 its logits may well be poor, but no layer may be at fault. The files are made
on first use and kept in build/benchmarks, or where MODELSPAN_BENCHMARK_CACHE says.
"""

import argparse
import logging
import re
import warnings
from collections import Counter

import transformers

import span
from benchmarks.generation_faults.cases import PRECISIONS, SPLITS, STEPS, cases

COLUMNS = ("Faults", "Step and module", "Step", "Module", "Called ok", "Sound builds", "With a fault", "Not ok")


def measure(case, precision, verbose):
    step, modules = case.truth()
    if case.fault and step is None:
        print(f"{case.name} changes no logits, and is not counted")
        return Counter()
    report = span.compare(case.folder / "checkpoint", case.build(precision), prompt=case.prompts, steps=STEPS)
    found = report.first_divergence
    if case.fault:
        scope = found.span.scope if found and found.span else ""
        counts = {"Faults": 1, "Called ok": report.ok, "Step": bool(found) and found.step == step}
        counts["Module"] = any(f"{scope}.".startswith(f"{module}.") for module in modules)
        right = counts["Step and module"] = counts["Step"] and counts["Module"]
    else:
        counts = {"Sound builds": 1, "With a fault": bool(found), "Not ok": not report.ok}
        right = report.ok or (precision == "int4" and not found)
    if verbose > right:
        print(f"\n{case.name}, {precision}: planted in step {step} of {modules}\n{report}", flush=True)
    return Counter(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--precision", choices=PRECISIONS, nargs="+", default=PRECISIONS)
    parser.add_argument("--case", default="", metavar="PATTERN", help="only those whose names match")
    parser.add_argument("--verbose", action="count", default=0, help="show each miss; twice, each report")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.utils.logging.disable_progress_bar()
    chosen = [case for case in cases(arguments.split) if re.search(arguments.case, case.name)]
    rows = {
        precision: sum((measure(case, precision, arguments.verbose) for case in chosen), Counter())
        for precision in arguments.precision
    }
    print(f"\n| Precision | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for precision, counts in rows.items():
        print("|", " | ".join([precision, *(f"{counts[column]:d}" for column in COLUMNS)]), "|")


if __name__ == "__main__":
    main()
