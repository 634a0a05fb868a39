"""`span optimize`."""

from collections import Counter, defaultdict
from pathlib import Path

import click

import span
from span.backends.exporters import write_module
from span.cli.destinations import MODEL_PATH
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import echo_json, echo_table, json_option, progress
from span.cli.pages import Page, page_options
from span.errors import counted
from span.support.quoting import printable


@click.command("optimize")
@model_argument
@click.option("-o", "destination", type=MODEL_PATH, metavar="FILE", help="A .span, .onnx or .txt file.")
@page_options(help="Also write the explorer's page, with the model before and after.")
@json_option
@importer_options
def command(model: Path, destination: Path | None, page: Page, as_json: bool, importing: Importing) -> None:
    """Simplify a model, and report what changed."""
    from span.passes.pipeline import optimize

    mod = importing.load(model)
    changes: dict[str, Counter[str]] = defaultdict(Counter)
    with progress("optimising"):
        optimized = optimize(mod, report=lambda change: changes[change.name].update(change.ops))
    if destination is not None:
        write_module(optimized, destination)
    page.write(optimized, model, before=mod)
    passes = {name: {op: count for op, count in sorted(ops.items()) if count} for name, ops in changes.items()}
    before, after = _size(mod), _size(optimized)
    if as_json:
        echo_json({"before": before, "after": after, "passes": passes})
        return
    if passes:
        echo_table(["pass", "change"], [[name, _described(ops)] for name, ops in passes.items()])
        click.echo(
            f"\n{before['ops']} -> {counted(after['ops'], 'op')}, "
            f"{before['weight_bytes']:,} -> {after['weight_bytes']:,} bytes of weights"
        )
    else:
        click.echo(f"nothing to simplify in {counted(before['ops'], 'op')}")
    click.echo("give -o FILE to keep the result" if destination is None else f"wrote {printable(str(destination))}")


def _size(mod: span.Module) -> dict[str, int]:
    from span.passes.pipeline import count_ops

    return {"ops": count_ops(mod).total(), "weight_bytes": sum(array.nbytes for array in mod.params.values())}


def _described(ops: dict[str, int]) -> str:
    return ", ".join(f"{count:+} {op}" for op, count in ops.items()) or "rearranged"
