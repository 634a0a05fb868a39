"""How often `compare` names a real converter's bug first.

Each bug comes from a public issue or pull request, and was chosen before `compare` was run on it. It is rebuilt as one
faulty layer between four convolutions. The source holds the layer as its framework means it, and the converted file
holds what the report says the converter wrote. Most of the bugs have been fixed, so today's converter is given a layer
that computes the wrong thing, or its file is edited; the optimisers' results are written out by hand. A bug is marked
"inferred" where its report shows the symptom and points to the cause, but does not spell out the faulty nodes.

A bug is named first if the first divergence is one of the nodes that the converter wrote for the faulty layer. Quantise
and dequantise nodes count as they do in `benchmarks.precision_faults`. The source is given first, with four samples.
"""

import argparse
import functools
import shutil
import warnings

import span
from benchmarks.converter_bugs import from_onnx, from_pytorch, from_tensorflow
from benchmarks.converter_bugs.bug import FOLDER, samples
from benchmarks.precision_faults.planting import open_file
from benchmarks.verdicts import judge

BUGS = [*from_pytorch.BUGS, *from_tensorflow.BUGS, *from_onnx.BUGS]


def files(bug):
    folder = FOLDER / bug.report.partition("/")[2].replace("#", "-")
    if not folder.exists():
        draft = FOLDER / "draft"
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir(parents=True)
        bug.write(draft)
        draft.rename(folder)
    return next(folder.glob("source*")), next(folder.glob("converted.*"))


def accepted_names(bug, converted):
    file = open_file(converted)
    names = file.names()
    nodes = enumerate(zip(names, file.op_types(), strict=True))
    culprits = [index for index, labels in nodes if set(labels) & set(bug.culprits.split())]
    if not culprits:
        raise LookupError(f"{converted} has none of {bug.culprits}, so it does not show {bug.report}")
    return [names[index] for index in file.flow.accepted(culprits)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="the bugs whose report or converter holds this")
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    chosen = {bug: files(bug) for bug in BUGS if only in bug.report or only in bug.converter}
    misses = []
    print("| Report | Converter | Bug | Status | Named first |\n|---|---|---|---|---|")
    for bug, (source, converted) in chosen.items():
        accepted = accepted_names(bug, converted)
        verdict = judge(functools.partial(span.load, source), converted, samples("compared", 4, bug.channels_last))
        hit = verdict.named in accepted
        print(f"| {bug.report} | {bug.converter} | {bug.summary} | {verdict.status} | {'yes' if hit else 'no'} |")
        if not hit:
            wanted = " or ".join(accepted)
            misses.append(f"\n{bug.report}\n  wanted {wanted}\n  got    {verdict}\n  files  {source} {converted}")
    print(f"\n{len(chosen) - len(misses)} of {len(chosen)} are named first.", *misses, sep="\n")


if __name__ == "__main__":
    main()
