"""The options of commands that can write the explorer's page."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import span
from span.cli.output import progress
from span.support.quoting import printable


@dataclass(frozen=True)
class Page:
    """Where the page goes, if one was asked for, and whose source it may hold."""

    path: Path | None
    source_root: Path | None

    def write(self, mod: span.Module, model: Path, **options: Any) -> None:
        if self.path is not None:
            with progress("writing the page"):
                span.explore(mod, self.path, source_root=self.source_root, title=model.name, **options)
            click.echo(f"wrote {printable(str(self.path))}", err=True)


def page_options(
    flag: str = "--html", help: str = "Also write the explorer's page for this report."
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds `flag` for the page's file and the options about its source, and passes them as `page`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option(flag, "page_path", type=click.Path(path_type=Path), metavar="FILE.html", help=help)
        @click.option(
            "--source-root",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            default=".",
            help="The page embeds .py files from this folder only. By default the current one.",
        )
        @click.option("--no-source", is_flag=True, help="The page embeds no source files.")
        @functools.wraps(command)
        def with_options(page_path: Path | None, source_root: Path, no_source: bool, **given: Any) -> None:
            command(page=Page(page_path, None if no_source else source_root), **given)

        return with_options

    return decorate
