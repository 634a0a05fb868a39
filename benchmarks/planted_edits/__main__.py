"""How often `diff` lists a planted edit, and no other change of structure, among retrained weights.

    python -m benchmarks.planted_edits [--split tune] [--seed 1] [--rounds 2] [--no-growth]

The architectures are those of `precision_faults`. `diff` was developed on the "tune" split and is reported on "test".
The cases take turns at three degrees of retraining: weights moved by 5% or 50% of their spread, or drawn afresh.
"""

import argparse
import itertools
import math
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import span
from benchmarks.planted_edits import growth, onnx_edits
from benchmarks.precision_faults import twins
from benchmarks.precision_faults.architectures import ARCHITECTURES, samples, seeded, torch_model

NOISES = (0.05, 0.5, None)
SPLITS = {
    split: [name for name, one in ARCHITECTURES.items() if (one.split, one.framework) == (split, "torch")]
    for split in ("tune", "test")
}
_MOST_DRAWS = 6


def origins(exprs):
    return [origin for expr in exprs if expr.span for origin in expr.span.origins]


def in_onnx(name, edit, random, noise, folder, *, nameless=False, from_program=False):
    """The edited file against the one before it, or against the PyTorch program that the file was exported from."""
    source = twins.float_onnx(name)
    file = onnx_edits.File(source)
    file.retrain(random, noise)
    if (names := edit(file, random)) is None:
        return None
    is_gone = all(node.name not in names for node in file.graph.node)
    if nameless:
        renamed = file.forget_names(random)
        names = names if is_gone else [renamed[one] for one in names]
    changes = span.diff(twins.program(name) if from_program else source, file.saved(folder / "edited.onnx")).changes
    if is_gone and from_program:
        # The program's nodes have other names. The exporter's metadata says which module and line each came from.
        places = {(expr.span.scope, expr.span.location) for expr in span.load(source).find(names[0])}
        return changes, lambda change: any((one.scope, one.location) in places for one in origins(change.exprs))
    return changes, lambda change: any(
        one.node in names for one in origins(change.exprs if is_gone else change.other_exprs)
    )


def in_torch(name, edit, random, noise, folder):
    import torch

    from benchmarks.planted_edits.torch_edits import add_block, retrain

    inputs = tuple(map(torch.from_numpy, samples(name, "example", 1)[0]))
    for _ in range(_MOST_DRAWS):
        torch.manual_seed(int(random.integers(1 << 30)))
        model = torch_model(name)
        retrain(model, random, noise)
        if (path := edit(model, random)) is None:
            return None
        edited = model.get_submodule(path)
        if _runs(model.eval().requires_grad_(False), inputs, edited[-1] if edit is add_block else edited):
            break
    else:
        return None
    changes = span.diff(torch_model(name), model, example_inputs=inputs, capture="eager").changes

    def is_there(change):
        inside = any(f"{one.scope}.".startswith(f"{path}.") for one in origins((*change.exprs, *change.other_exprs)))
        return inside and (edit is not add_block or change.kind == "added")

    return changes, is_there


def _runs(model, inputs, edited):
    """Whether it runs, and the edited layers reach its output. Some are never called, and some results are dropped."""

    def poisoned(module, arguments, result):
        return result * math.nan if hasattr(result, "is_floating_point") and result.is_floating_point() else None

    hooks = [module.register_forward_hook(poisoned) for module in edited.modules()]
    try:
        return bool(model(*inputs).isnan().any())
    except RuntimeError:
        return False
    finally:
        for hook in hooks:
            hook.remove()


def settings():
    from benchmarks.planted_edits import torch_edits

    return {
        "ONNX": (onnx_edits.EDITS, in_onnx, {}),
        "ONNX, renamed and reordered": (onnx_edits.EDITS, in_onnx, {"nameless": True}),
        "ONNX against the .pt2": (onnx_edits.EDITS, in_onnx, {"from_program": True}),
        "PyTorch source": (torch_edits.EDITS, in_torch, {}),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--split", default="test", choices=SPLITS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", default="", help="Run the cases whose title holds this.")
    parser.add_argument("--no-growth", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    names = SPLITS[options.split]
    right, total = Counter(), Counter()
    print("| The edit is made in | Edits | Listed, and nothing else |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for setting, (edits, case, keywords) in settings().items():
            for turn, name, edit in itertools.product(range(options.rounds), names, edits):
                title = f"{setting}: {name}: {edit.__name__}: {options.seed + turn}"
                random = seeded(title)
                noise = NOISES[random.integers(len(NOISES))]
                if options.only in title and (found := case(name, edit, random, noise, Path(folder), **keywords)):
                    structure = [change for change in found[0] if change.kind != "weight"]
                    is_right = bool(structure) and all(map(found[1], structure))
                    total[setting] += 1
                    right[setting] += is_right
                    if not is_right:
                        listed = [
                            (one.kind, (one.span or one.other_span).source_name, one.message) for one in structure
                        ]
                        print(f"wrong: {title}, noise {noise}: {len(listed)} changes {listed[:4]}", flush=True)
            print(f"| {setting} | {total[setting]} | {right[setting]} |", flush=True)
    print(f"| All | {total.total()} | {right.total()} ({right.total() / max(total.total(), 1):.1%}) |")
    if not options.no_growth:
        growth.report()


if __name__ == "__main__":
    main()
