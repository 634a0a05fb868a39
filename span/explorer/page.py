"""Puts the data, the script and the styles into one file."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from span.errors import UsageError
from span.explorer.overlays.placing import placed
from span.explorer.overlays.table import overlays_of, standing_overlays
from span.explorer.sources import SourceFiles
from span.explorer.views import Origins, View
from span.ir.naming import unique_names
from span.module import Module, require_module
from span.support.collector import collector_paused
from span.support.files import atomic_write
from span.support.rendering import Report
from span.text.highlight import WORD

_MODULE_SYNTAX = re.compile(r'^import [^;]+ from "\./([^"]+)";\n|^export ', re.MULTILINE)


@collector_paused()
def explore(
    mod: Module,
    path: str | os.PathLike[str],
    *,
    overlays: Iterable[Report] = (),
    before: Module | None = None,
    source_root: str | os.PathLike[str] | None = ".",
    title: str | None = None,
) -> None:
    """Write a page that shows a module's tree, source, IR and graph, linked by their spans.

    `overlays` are reports on `mod`, such as those of `profile`, `compare` or `check_numerics`. A report on two
    models shows both. So does `before`, the module that `mod` was optimised from. Only .py files under
    `source_root` are embedded, and none if it is None.
    """
    for module in (mod,) if before is None else (mod, before):
        require_module(module)
    if source_root is not None and not Path(source_root).is_dir():
        raise UsageError(f"the source root {source_root} is not a folder")
    files = SourceFiles(None if source_root is None else Path(source_root))
    reports: list[Report] = [overlays] if isinstance(overlays, Report) else list(overlays)
    page = _page(_data(mod, before, reports, files, title or Path(path).stem))
    with atomic_write(path) as file:
        file.write(page.encode())


def _data(mod: Module, before: Module | None, reports: list[Report], files: SourceFiles, title: str) -> str:
    reported = [overlay for report in reports for overlay in overlays_of(report)]
    every = [*reported, *standing_overlays(mod, reported)]
    views = [View(mod, title)] if before is None else [View(mod, "After"), View(before, "Before")]
    names = unique_names(overlay.name for overlay in every)
    overlays = [placed(overlay, views) | {"name": name} for overlay, name in zip(every, names, strict=True)]
    pairs = ([1, 0],) if before is not None else (one["views"] for one in overlays if any(one["views"]))
    origins = Origins(files)
    data = {
        "title": title,
        "views": [view.as_json(origins) for view in views],
        # The models that are shown, left to right, under an overlay that is about only one.
        "pair": next(iter(pairs), [0]),
        "isOptimised": before is not None,
        "origins": origins.as_json(),
        "files": files.as_json(),
        "overlays": overlays,
        # The FLOPs that every page has are no news.
        "opensOn": names[0] if reported or every[1:] else "none",
        "irWord": WORD.pattern.replace("(?P<", "(?<"),
    }
    # With no "<" in it, nothing from a model can end the element that holds it.
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _page(data: str) -> str:
    # One script, since a page that stands alone has no files to import.
    own = _MODULE_SYNTAX.sub("", "\n".join(_modules("main.js", {}).values()))
    script = f"/*\n{_asset('vendor/dagre.LICENSE.txt')}*/\n{_asset('vendor/dagre.min.js')}\n(() => {{\n{own}}})();\n"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {
        "<!-- policy -->": '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:\">",
        "<!-- style -->": f"<style>\n{_asset('style.css')}</style>",
        "<!-- script -->": f'<script id="data" type="application/json">{data}</script>\n<script>{script}</script>',
    }
    return re.sub("|".join(parts), lambda marker: parts[marker[0]], _asset("page.html"))


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """Adds a module's text to `found`, after those of the modules that it imports."""
    text = _asset(name)
    for imported in filter(None, _MODULE_SYNTAX.findall(text)):
        if imported not in found:
            _modules(imported, found)
    found[name] = text
    return found


def _asset(name: str) -> str:
    return resources.files("span.explorer").joinpath(f"assets/{name}").read_text(encoding="utf-8")
