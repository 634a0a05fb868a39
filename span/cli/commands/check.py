"""`span check`."""

import sys
from pathlib import Path

import click

import span
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import FINDING, echo_json, echo_table, json_option
from span.errors import counted
from span.support.quoting import printable


@click.command("check")
@model_argument
@json_option
@importer_options
def command(model: Path, as_json: bool, importing: Importing) -> None:
    """Say whether a model imports, and list every unsupported op."""
    try:
        # An opaque op is still an unsupported one, so the import is always strict.
        mod = importing.load(model, unsupported="raise")
    except span.UnsupportedOpError as error:
        if as_json:
            nodes = [{"origin": origin, "reason": error.reasons.get(origin, "")} for origin in error.nodes]
            echo_json({"ok": False, "unsupported": nodes})
        else:
            click.echo(f"error: {error}")
        sys.exit(FINDING)
    interface = {
        "input": mod.inputs,
        "output": mod.outputs,
        "state": {name: state.type for name, state in mod.state.items()},
    }
    if as_json:
        types = {role: {name: str(type_) for name, type_ in named.items()} for role, named in interface.items()}
        echo_json(
            {
                "ok": True,
                "unsupported": [],
                "inputs": types["input"],
                "outputs": types["output"],
                "state": types["state"],
            }
        )
        return
    calls = sum(isinstance(expr, span.Call) for expr in mod.exprs())
    weights = sum(array.size for array in mod.params.values())
    click.echo(f"ok: {printable(model.name)} imports, as {counted(calls, 'op')} with {weights:,} stored values")
    echo_table(["", "name", "type"], [(role, *entry) for role, named in interface.items() for entry in named.items()])
