"""`span check`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

import span
from span.boundary.live import Blocker, TracingError
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import FINDING, echo_json, echo_table, json_option, progress
from span.debug.places import described
from span.errors import counted
from span.ir.spans import Span
from span.support.quoting import printable


class _OmittedArm(NamedTuple):
    """`span` is the branch's, and `arm` is "then" or "else"."""

    span: Span | None
    arm: str
    reason: str


@click.command("check")
@model_argument
@json_option
@importer_options
def command(model: Path, as_json: bool, importing: Importing) -> None:
    """Say whether a model imports, and list every unsupported op, line that blocks its export and omitted branch."""
    try:
        # An opaque op is still an unsupported one, so the import is always strict.
        mod = importing.load(model, unsupported="raise")
    except span.UnsupportedOpError as error:
        if as_json:
            nodes = [{"origin": origin, "reason": error.reasons.get(origin, "")} for origin in error.nodes]
            echo_json({"ok": False, "unsupported": nodes, "blockers": [], "omitted_arms": []})
        else:
            click.echo(f"error: {error}")
        sys.exit(FINDING)
    except TracingError as error:
        with progress("looking for all that blocks the export"):
            blockers = error.find_blockers()
        if not blockers:
            raise
        _echo_blockers(model, blockers, as_json)
        sys.exit(FINDING)
    _echo_import(model, mod, as_json)


def _echo_import(model: Path, mod: span.Module, as_json: bool) -> None:
    interface = {
        "input": mod.inputs,
        "output": mod.outputs,
        "state": {name: state.type for name, state in mod.state.items()},
    }
    omitted = _omitted_arms(mod)
    if as_json:
        types = {role: {name: str(type_) for name, type_ in named.items()} for role, named in interface.items()}
        echo_json(
            {
                "ok": True,
                "unsupported": [],
                "blockers": [],
                "omitted_arms": [arm._asdict() for arm in omitted],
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
    if omitted:
        _echo_omitted(omitted)


def _echo_blockers(model: Path, blockers: Sequence[Blocker], as_json: bool) -> None:
    if as_json:
        echo_json({"ok": False, "unsupported": [], "blockers": [one._asdict() for one in blockers], "omitted_arms": []})
        return
    click.echo(f"error: the export of {printable(model.name)} is blocked in {counted(len(blockers), 'place')}")
    for origin, reason in blockers:
        line = origin.location
        module = f", in module {printable(origin.scope)}" if origin.scope else ""
        click.echo(f"  {line or 'the call'}{module}: {printable(reason)}")
        for text in filter(None, (line.text, line.underline) if line else ()):
            click.echo(f"      {text}")
    click.echo("`--capture eager` imports the path of one real call instead.")


def _omitted_arms(mod: span.Module) -> list[_OmittedArm]:
    checks = [expr for expr in mod.exprs() if isinstance(expr, span.Call) and expr.op.name == "check"]
    arms = [
        _OmittedArm(_whole_node(check.span), check.attrs["omitted_arm"], check.attrs["message"]) for check in checks
    ]
    return [arm for arm in arms if arm.arm]


def _whole_node(part: Span | None) -> Span | None:
    return Span(part.node.node, [part]) if part and part.node else part


def _echo_omitted(omitted: list[_OmittedArm]) -> None:
    verb = "was" if len(omitted) == 1 else "were"
    click.echo(f"\n{counted(len(omitted), 'branch arm')} {verb} left out; a run that takes one stops with its reason")
    for place, arm, reason in omitted:
        click.echo(f"  the {arm} arm of {described(place, 'a branch', '      ')}")
        for line in reason.split("\n"):
            click.echo(f"    {printable(line)}")
