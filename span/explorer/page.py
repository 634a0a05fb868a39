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
from span.explorer.overlays import Report, overlays
from span.explorer.sources import SourceFiles
from span.explorer.views import Origins, View
from span.module import Module, require_module
from span.support.collector import collector_paused
from span.support.files import atomic_write
from span.text.highlight import WORD

# Each after those that it imports.
_SCRIPTS = ("dom", "model", "search", "marks", "list", "layout", "graph", "panes", "details", "plot", "main")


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

    `overlays` are reports on `mod` from `profile`, `compare`, `check_numerics` or `partition_for_tensorrt`.
    `before` is the module that `mod` was optimised from. Only .py files under `source_root` are
    embedded, and none if it is None.
    """
    for module in (mod,) if before is None else (mod, before):
        require_module(module)
    if source_root is not None and not Path(source_root).is_dir():
        raise UsageError(f"the source root {source_root} is not a folder")
    files = SourceFiles(None if source_root is None else Path(source_root))
    reports = [overlays] if isinstance(overlays, Report) else list(overlays)
    page = _page(_data(mod, before, reports, files, title or Path(path).stem))
    with atomic_write(path) as file:
        file.write(page.encode())


def _data(mod: Module, before: Module | None, reports: list[Report], files: SourceFiles, title: str) -> str:
    views = [View(mod, "IR")] if before is None else [View(mod, "After"), View(before, "Before")]
    origins = Origins(files)
    data = {
        "title": title,
        "views": [view.as_json(origins) for view in views],
        "origins": origins.as_json(),
        "files": files.as_json(),
        "overlays": overlays(views[0], reports),
        "irWord": WORD.pattern.replace("(?P<", "(?<"),
    }
    # With no "<" in it, nothing from a model can end the element that holds it.
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _page(data: str) -> str:
    modules = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # One script, since a page that stands alone has no files to import.
    own = re.sub(r'^import [^;]+ from "[^"]+";\n|^export ', "", modules, flags=re.MULTILINE)
    script = f"/*\n{_asset('vendor/dagre.LICENSE.txt')}*/\n{_asset('vendor/dagre.min.js')}\n(() => {{\n{own}}})();\n"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {
        "<!-- policy -->": '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:\">",
        "<!-- style -->": f"<style>\n{_asset('style.css')}</style>",
        "<!-- script -->": f'<script id="data" type="application/json">{data}</script>\n<script>{script}</script>',
    }
    return re.sub("|".join(parts), lambda marker: parts[marker[0]], _asset("page.html"))


def _asset(name: str) -> str:
    return resources.files("span.explorer").joinpath(f"assets/{name}").read_text(encoding="utf-8")
