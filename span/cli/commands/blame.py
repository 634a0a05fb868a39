"""`span blame`."""

import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import click

import span
from span.analysis.nodes import node_of
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import FINDING, echo_json, json_option
from span.errors import counted
from span.formats import detect_format
from span.ir.spans import is_library_file
from span.support.quoting import printable


@click.command("blame")
@model_argument
@click.argument("query", nargs=-1, required=True)
@json_option
@importer_options
def command(model: Path, query: Sequence[str], as_json: bool, importing: Importing) -> None:
    """Find the source and the expressions of a node, a tensor, a module, a line or an error message.

    QUERY is a name, an op's type, a module's path such as layer1.0, a line such as model.py:42, or a message from a
    runtime, a compiler or an exporter. With - it is read from standard input.
    """
    from span.debug.blame import blame
    from span.text.printer import Printer

    text = sys.stdin.read() if list(query) == ["-"] else " ".join(query)
    # The node that a runtime refuses may well be one that has no converter here either.
    taken = detect_format(model).options or ()
    lenient = {"unsupported": "opaque"} if "unsupported" in taken else {}
    mod = importing.load(model, **{**lenient, **importing.keywords})
    found = blame(mod, text)
    wanted = set(found.exprs)
    printed = {expr: line.strip() for line, expr in Printer(mod, include_spans=False).lines() if expr in wanted}
    lines = {expr: printed.get(expr, f"{printable(expr.label)}: {expr.type}").removesuffix(";") for expr in found.exprs}
    if as_json:
        matches = [{"span": expr.span, "text": line, "type": str(expr.type)} for expr, line in lines.items()]
        verdict = {"suggestions": found.suggestions, "candidates": found.candidates, "notes": found.notes}
        echo_json({"query": text, "names": found.names, "matches": matches, **verdict})
    elif found.exprs:
        _echo_matches(found.names, found.notes, lines, printed)
    else:
        subject = "that the message names" if found.notes or len(text.split()) > 3 else f"called {text!r}"
        click.echo("\n  ".join([f"{printable(model.name)} has nothing {subject}", *map(printable, found.notes)]))
        if found.suggestions:
            click.echo("\n  ".join(["did you mean", *map(printable, found.suggestions)]))
    if not found.exprs:
        sys.exit(FINDING)


def _echo_matches(
    names: Sequence[str], notes: Sequence[str], lines: Mapping[span.Expr, str], printed: Collection[span.Expr]
) -> None:
    # Constants that a converter made are printed inside the lines that use them.
    by_node: dict[object, list[span.Expr]] = {}
    for expr in [expr for expr in lines if expr in printed] or lines:
        by_node.setdefault(node_of(expr), []).append(expr)
    click.echo(f"{', '.join(map(printable, names))}: {counted(len(by_node), 'node')}")
    for note in notes:
        click.echo(printable(note))
    for exprs in by_node.values():
        _echo_node(exprs[-1], [lines[expr] for expr in exprs], with_stack=len(by_node) == 1)


def _echo_node(result: span.Expr, lines: Sequence[str], *, with_stack: bool) -> None:
    click.echo(f"\n{result.span.describe() if result.span else printable(result.label)}")
    if result.span and result.span.location:
        _echo_line(result.span.location)
    origins = result.span.origins if result.span else ()
    if with_stack and (located := next((origin for origin in origins if origin.location), None)):
        own = [frame for frame in located.frames if not is_library_file(frame.file)]
        for frame in reversed(own[:-1]):
            click.echo(f"  called from {frame}")
            _echo_line(frame)
    for origin in origins[1:]:
        click.echo(f"  {'was' if origin.recovered else 'with'} {span.Span(origin.node, [origin]).describe()}")
    for line in lines:
        click.echo(f"  {line}")


def _echo_line(frame: span.Frame) -> None:
    for text in filter(None, [frame.text, frame.underline]):
        click.echo(f"    {text}")
