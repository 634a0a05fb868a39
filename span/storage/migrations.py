"""Bringing the manifest of an older `.span` file up to date, one version at a time."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Manifest: TypeAlias = dict[str, Any]


def _from_version_1(manifest: Manifest) -> Manifest:
    """It lists no results, so the reader works them out from the graph, and from the spans marked as intermediate."""
    marks = [entry for entry in manifest["absorbed"] if entry[2:] == ["intermediate"]]
    absorbed = [entry for entry in manifest["absorbed"] if entry[2:] != ["intermediate"]]
    return {**manifest, "absorbed": absorbed, "results": None, "intermediates": [entry[1] for entry in marks]}


# Renaming an op or an attribute, or changing what one means, takes a new version and an entry here.
MIGRATIONS: Mapping[int, Callable[[Manifest], Manifest]] = {1: _from_version_1}
