"""`span partition`."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

import span
from span.backends.exporters import write_module
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import echo_json, echo_table, json_option, progress
from span.cli.pages import Page, page_options
from span.errors import UsageError, counted
from span.ir.visit import local_exprs
from span.support.quoting import printable

if TYPE_CHECKING:
    from span.partition import Partition, Rejection

_MOST_SHOWN = 5
_MODULE_ENDINGS = (".span", ".onnx", ".txt")


@click.command("partition")
@model_argument
@click.option(
    "--rules",
    type=click.Choice(["conservative", "permissive"]),
    default="conservative",
    show_default=True,
    help="Permissive rules take what TensorRT 10.15 lists.",
)
@click.option("--all", "show_all", is_flag=True, help=f"List every refusal, not {_MOST_SHOWN} for each reason.")
@click.option(
    "-o",
    "destination",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="A folder for each region's ONNX, or a .span, .onnx or .txt file for the whole.",
)
@page_options()
@json_option
@importer_options
def command(
    model: Path,
    rules: Literal["conservative", "permissive"],
    show_all: bool,
    destination: Path | None,
    page: Page,
    as_json: bool,
    importing: Importing,
) -> None:
    """Show which parts of a model TensorRT can run, and why it cannot run the rest."""
    mod = importing.load(model)
    with progress("partitioning"):
        partition = span.partition_for_tensorrt(mod, rules)
        files = [] if destination is None else _write(partition, destination)
    page.write(mod, model, overlays=[partition])
    if as_json:
        echo_json({"rules": rules, **_report(partition), "files": list(map(str, files))})
        return
    _echo_regions(partition, rules)
    for reason, entries in partition.by_reason().items():
        _echo_refusals("refused", reason, entries, partition, show_all)
    if partition.dropped:
        _echo_refusals("dropped", partition.dropped[0].reason, partition.dropped, partition, show_all)
    if destination is not None:
        click.echo(f"\nwrote {counted(len(files), 'file')} to {printable(str(destination))}")


def _write(partition: Partition, destination: Path) -> list[Path]:
    if destination.suffix.lower() in _MODULE_ENDINGS and not destination.is_dir():
        write_module(partition.mod, destination)
        return [destination]
    names = [f"{region.name}.onnx" for region in partition.regions]
    try:
        destination.mkdir(parents=True, exist_ok=True)
        # No file appears until every region has exported.
        with tempfile.TemporaryDirectory(prefix=".", dir=destination) as drafts:
            for name, region in zip(names, partition.regions, strict=True):
                write_module(span.Module(region), Path(drafts, name))
            for draft in sorted(Path(drafts).iterdir()):
                draft.replace(destination / draft.name)
    except OSError as error:
        raise UsageError(f"cannot write the regions to the folder {destination}: {error.strerror}") from error
    return [destination / name for name in names]


def _calls(region: span.Function) -> list[span.Call]:
    return [expr for expr in local_exprs(region) if isinstance(expr, span.Call)]


def _report(partition: Partition) -> dict[str, Any]:
    def described(entry: Rejection) -> dict[str, Any]:
        return {"op": entry.expr.label, "span": entry.span, "reason": entry.reason, "flops": entry.flops}

    regions = [
        {
            "name": region.name,
            "flops": flops,
            "inputs": {param.name: str(param.type) for param in region.params},
            "outputs": {name: str(type_) for name, type_ in span.Module(region).outputs.items()},
            "ops": [{"op": call.op.name, "span": call.span} for call in _calls(region)],
        }
        for region, flops in zip(partition.regions, partition.region_flops, strict=True)
    ]
    return {
        "offloaded_share": partition.offloaded_share,
        "flops": partition.flops,
        "sizes": dict(sorted(partition.sizes.items())),
        "regions": regions,
        "rejected": [described(entry) for entries in partition.by_reason().values() for entry in entries],
        "dropped": list(map(described, partition.dropped)),
    }


def _echo_regions(partition: Partition, rules: str) -> None:
    sizes = ", ".join(f"{printable(name)}={size}" for name, size in sorted(partition.sizes.items()))
    click.echo(
        f"{_share(sum(partition.region_flops), partition)} of {partition.flops:,} FLOPs{sizes and f' (at {sizes})'}"
        f" offloaded in {counted(len(partition.regions), 'region')}, by the {rules} rules"
    )
    rows = []
    for region, flops in zip(partition.regions, partition.region_flops, strict=True):
        calls = _calls(region)
        rows.append([region.name, len(calls), _share(flops, partition), _name(calls[0]), _name(calls[-1])])
    if rows:
        click.echo()
        echo_table(["region", "ops", "FLOPs", "from", "to"], rows, right=(1, 2))


def _echo_refusals(verdict: str, reason: str, entries: Sequence[Rejection], whole: Partition, show_all: bool) -> None:
    flops = _share(sum(entry.flops for entry in entries), whole)
    click.echo(f"\n{verdict} ({counted(len(entries), 'op')}, {flops} of FLOPs): {printable(reason)}")
    shown = entries if show_all else sorted(entries, key=lambda entry: -entry.flops)[:_MOST_SHOWN]
    places = [entry.span or span.Span("") for entry in shown]
    rows = [
        ["", e.expr.label, at.source_name, at.scope, at.location or ""] for e, at in zip(shown, places, strict=True)
    ]
    echo_table(["", "op", "node", "module", "line"], rows)
    if len(shown) < len(entries):
        click.echo(f"  and {len(entries) - len(shown)} more (--all lists them)")


def _share(flops: int, whole: Partition) -> str:
    """Rounding never makes a part look like all or nothing."""
    share = flops / max(whole.flops, 1)
    return "<0.1%" if 0 < share < 0.001 else f"{min(share, 0.999) if flops < whole.flops else share:.1%}"


def _name(expr: span.Expr) -> str:
    return expr.span.source_name if expr.span else expr.label
