"""`span show`."""

from pathlib import Path
from typing import Literal

import click

from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import wants_colour
from span.support.files import atomic_write
from span.text.highlight import words

_COLOURS = {
    "comment": "green",
    "variable": "cyan",
    "constant": "yellow",
    "function": "bright_blue",
    "keyword": "magenta",
    "type": "blue",
    "string": "red",
}


@click.command("show")
@model_argument
@click.option("--spans/--no-spans", default=True, help="Whether each line ends in its span.")
@click.option("--detail", type=click.Choice(["short", "full"]), default="short", help="full keeps every frame.")
@click.option("-o", "destination", type=click.Path(path_type=Path), metavar="FILE", help="Write the text to a file.")
@importer_options
def command(
    model: Path, spans: bool, detail: Literal["short", "full"], destination: Path | None, importing: Importing
) -> None:
    """Print a model's IR, with the source of each line."""
    text = importing.load(model).astext(include_spans=spans, detail=detail)
    if destination is not None:
        with atomic_write(destination) as file:
            file.write(f"{text}\n".encode())
    else:
        click.echo(coloured(text) if wants_colour() else text)


def coloured(text: str) -> str:
    return "".join(
        click.style(word, fg=_COLOURS.get(kind), bold=kind == "op" or None) if kind else word
        for kind, word in words(text)
    )
