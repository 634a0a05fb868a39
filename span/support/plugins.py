"""Other packages' additions, found through the entry point group `span.importers`."""

from collections.abc import Iterator
from typing import Any

from span.errors import UsageError


def plugin_formats() -> Iterator[Any]:
    """Each entry point's `Format`. Loading one imports its package, which may register ops and targets too."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="span.importers"):
        try:
            yield entry.load()
        except Exception as error:
            raise UsageError(f"the installed plugin {entry.value} fails to load: {error}") from error


def load_plugins() -> None:
    """For a name that Modelspan itself does not know."""
    for _ in plugin_formats():
        pass
