"""`span profile`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.cli.options import (
    Importing,
    device_option,
    importer_options,
    input_options,
    model_argument,
    recorded_option,
    runtime_options,
    target_option,
)
from span.cli.output import echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.cli.prompts import steps_as_samples
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.data.samples import samples
from span.errors import UsageError
from span.support.files import atomic_write

if TYPE_CHECKING:
    from span.debug.profile.report import Grouping, Profile, ProfileRow, SideBySide


@click.command("profile")
@model_argument
@click.argument("other", required=False, type=click.Path(path_type=Path))
@click.option("--by", type=click.Choice(["node", "module", "line", "op"]), help="What a row is; by default a node.")
@click.option("--depth", type=click.IntRange(min=1), help="With --by module, how many levels of a path to keep.")
@click.option("--top", type=click.IntRange(min=0), default=20, show_default=True, help="Rows to show; 0 for all.")
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True, help="The fastest is reported.")
@click.option("-o", "--trace", type=click.Path(path_type=Path), metavar="FILE.json", help="Write a Chrome trace.")
@input_options
@target_option
@device_option
@runtime_options
@recorded_option("A profile of onnxruntime, trtexec (and its layer information), LiteRT's benchmark or Vela.")
@click.option(
    "--beside", metavar="RUNTIME", help="Also profile the file on this runtime, and show the two side by side."
)
@json_option
@page_options()
@importer_options
@steps_as_samples
def command(
    model: Path,
    other: Path | None,
    by: Grouping | None,
    depth: int | None,
    top: int,
    runs: int,
    trace: Path | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    target: str,
    device: str,
    running: dict[str, Any],
    recorded: Sequence[Path],
    beside: str | None,
    as_json: bool,
    page: Page,
    importing: Importing,
) -> None:
    """Show where time, arithmetic and memory go, by node, module or line.

    With an OTHER model, --beside, or two recorded profiles, show the two side by side.
    """
    wheres = _wheres({**running, "target": target, "device": device}, recorded, beside, has_other=other is not None)
    mods = [importing.load_for(path, inputs, preprocessing) for path in (model, other) if path]

    def profiled(mod: span.Module, where: dict[str, Any]) -> Profile:
        [sample] = samples(mod, inputs, None, preprocessing, seed)
        with progress("profiling"):
            return span.profile(mod, sample.values, runs=runs, seed=seed, **where)

    report = profiled(mods[0], wheres[0])
    second = profiled(mods[-1], wheres[-1]) if other or wheres[1:] else None
    if trace is not None:
        with atomic_write(trace) as file:
            file.write(json.dumps(report.chrome_trace()).encode())
    both = None if second is None else report.beside(second, by, depth)
    page.write(mods[0], model, overlays=[both or report])
    if both is None:
        echo_json(_as_json(report, by or "node", depth)) if as_json else echo_blocks(
            report.blocks(by or "node", depth, top)
        )
    else:
        echo_json(_pairs_as_json(both, depth)) if as_json else echo_blocks(both.blocks(top))


def _wheres(
    first: dict[str, Any], recorded: Sequence[Path], beside: str | None, has_other: bool
) -> list[dict[str, Any]]:
    """The keywords that say where each profile's times come from."""
    from span.runtimes.profiles.table import split_profiles

    wheres = [{**first, "recorded": files} for files in split_profiles(recorded)] or [first]
    wheres += [{"on": beside}] if beside else []
    if wheres[2:] or (has_other and recorded and not wheres[1:]):
        raise UsageError("two profiles are set side by side: give one recorded profile or --beside for each of them")
    return wheres


def _as_json(report: Profile, by: Grouping, depth: int | None) -> dict[str, Any]:
    def plain(row: ProfileRow) -> dict[str, Any]:
        return {**{f.name: getattr(row, f.name) for f in dataclasses.fields(row) if f.repr}, "spread": row.spread}

    return {
        "target": report.target,
        "seconds": report.seconds,
        "spread": report.spread,
        "is_noisy": report.is_noisy,
        "attributed": report.attributed,
        "unattributed": report.unattributed,
        "rows": list(map(plain, report.by(by, depth))),
        "notes": report.notes,
        "memory": report.memory and report.memory.as_json(),
    }


def _pairs_as_json(both: SideBySide, depth: int | None) -> dict[str, Any]:
    return {
        "first": _as_json(both.first, both.grouping, depth),
        "second": _as_json(both.second, both.grouping, depth),
        "changes": [{"name": x.name, "change": x.change, "is_within_noise": x.is_within_noise} for x in both.rows],
    }
