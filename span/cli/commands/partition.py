"""`span partition`."""

import tempfile
from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

import span
from span.backends.exporters import write_module
from span.cli.destinations import MODEL_PATH, check_destination
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.errors import UsageError, counted
from span.partition.accelerators import ACCELERATORS, lenient_options, partition_for
from span.partition.report import MOST_SHOWN, Partition, Rejection, calls_of
from span.support.quoting import printable

_MODULE_ENDINGS = (".span", ".onnx", ".txt")


@click.command("partition")
@model_argument
@click.option(
    "--for",
    "accelerator",
    metavar="NAME",
    help=f"The accelerator: {', '.join(ACCELERATORS.known())}, or a plugin's.",
)
@click.option(
    "--rules",
    type=click.Choice(["conservative", "permissive"]),
    default="conservative",
    show_default=True,
    help="Without --for, the rules for TensorRT. The permissive ones are those of --for tensorrt.",
)
@click.option("--all", "show_all", is_flag=True, help=f"List every refusal, not {MOST_SHOWN} for each reason.")
@click.option(
    "-o",
    "destination",
    type=MODEL_PATH,
    metavar="PATH",
    help="A folder for each region's ONNX, or a .span, .onnx or .txt file for the whole.",
)
@page_options()
@json_option
@importer_options
def command(
    model: Path,
    accelerator: str | None,
    rules: Literal["conservative", "permissive"],
    show_all: bool,
    destination: Path | None,
    page: Page,
    as_json: bool,
    importing: Importing,
) -> None:
    """Show which parts of a model an accelerator can run, and why it cannot run the rest."""
    if accelerator is not None:
        _check_choice(accelerator)
        importing = Importing(lenient_options(model) | importing.keywords)
    mod = importing.load(model)
    with progress("partitioning"):
        partition = span.partition_for_tensorrt(mod, rules) if accelerator is None else partition_for(mod, accelerator)
        files = [] if destination is None else _write(partition, destination)
    page.write(mod, model, overlays=[partition])
    if as_json:
        echo_json({"rules": partition.rules, **_report(partition), "files": list(map(str, files))})
        return
    echo_blocks(partition.blocks(everything=show_all))
    if destination is not None:
        click.echo(f"\nwrote {counted(len(files), 'file')} to {printable(str(destination))}")


def _check_choice(accelerator: str) -> None:
    """Before the import, which may take long."""
    if click.get_current_context().get_parameter_source("rules") is not ParameterSource.DEFAULT:
        raise UsageError("give --for or --rules, not both; --for tensorrt has the permissive rules")
    ACCELERATORS[accelerator]


def _write(partition: Partition, destination: Path) -> list[Path]:
    if destination.suffix.lower() in _MODULE_ENDINGS and not destination.is_dir():
        write_module(partition.mod, destination)
        return [destination]
    names = [f"{region.name}.onnx" for region in partition.regions]
    for name in names:
        check_destination(destination / name, is_model=True)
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


def _report(partition: Partition) -> dict[str, Any]:
    def described(entry: Rejection) -> dict[str, Any]:
        costs = {"flops": entry.flops, "handovers": entry.handovers}
        return {"op": entry.op, "span": entry.span, "reason": entry.reason, **costs}

    regions = [
        {
            "name": region.name,
            "flops": flops,
            "inputs": {param.name: str(param.type) for param in region.params},
            "outputs": {name: str(type_) for name, type_ in span.Module(region).outputs.items()},
            "ops": [{"op": call.op.name, "span": call.span} for call in calls_of(region)],
        }
        for region, flops in zip(partition.regions, partition.region_flops, strict=True)
    ]
    return {
        "accelerator": partition.accelerator,
        "handovers": partition.handovers,
        "offloaded_share": partition.offloaded_share,
        "flops": partition.flops,
        "sizes": dict(sorted(partition.sizes.items())),
        "regions": regions,
        "rejected": [described(entry) for entries in partition.by_reason().values() for entry in entries],
        "dropped": list(map(described, partition.dropped)),
        "notes": list(partition.notes),
        "details": dict(partition.details),
    }
