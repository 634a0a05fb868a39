"""`FILE.py:FUNCTION`: a model that the user's own function builds."""

import contextlib
import itertools
import os
import sys
import traceback
import types
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from span.boundary.named import Hints, NamedModel
from span.errors import InvalidModelError, UsageError
from span.support.files import read_bytes
from span.support.quoting import printable

_serials = itertools.count()


def script_of(name: Path) -> Path | None:
    """The file in `FILE.py:FUNCTION`. A name that a real file has is not of that kind."""
    script, _, function = str(name).rpartition(":")
    return Path(script) if script.endswith(".py") and function.isidentifier() and not os.path.lexists(name) else None


class BuiltModel(NamedModel):
    """The user named the file as code to run, so this needs no `trust`. It runs once."""

    @property
    def model(self) -> Any:
        return self._built[0]

    def examples(self, hints: Hints | None = None) -> Any:
        return self._built[1]

    @cached_property
    def _built(self) -> tuple[Any, Any]:
        file, _, name = str(self.name).rpartition(":")
        script = Path(os.path.abspath(file))
        text = bytes(read_bytes(file, mapped=False))
        with self._running(script) as module:
            exec(compile(text, script, "exec", dont_inherit=True), vars(module))
            function = getattr(module, name, None)
            built = function() if callable(function) else None
        if not callable(function):
            own = [key for key, value in vars(module).items() if _is_function_of(value, module)]
            raise UsageError(f"{printable(file)} has no function {name}; it defines {', '.join(own) or 'none'}")
        if not isinstance(built, tuple | list) or len(built) != 2:
            raise UsageError(f"{self.title} must return (model, example_inputs), not a {type(built).__name__}")
        return built[0], built[1]

    @contextlib.contextmanager
    def _running(self, script: Path) -> Iterator[types.ModuleType]:
        """The file finds its neighbours, and its package if it is in one. What it prints stays out of a report."""
        packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), script.parents))
        folders = [str(packages[-1].parent if packages else script.parent), str(script.parent)]
        package = ".".join(folder.name for folder in reversed(packages))
        module = types.ModuleType(f"{package}._span_model_{next(_serials)}".lstrip("."))
        module.__file__, module.__package__ = str(script), package
        # Dataclasses and TorchScript look a class's module up by its name.
        sys.modules[module.__name__] = module
        arguments, sys.argv, sys.path[:0] = sys.argv, [str(script)], folders
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield module
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)
            ]
            place = f" at {printable(script.name)}:{lines[-1]}" if lines else ""
            raise InvalidModelError(f"{self.title} failed{place}: {type(error).__name__}: {error}") from error
        finally:
            sys.argv = arguments
            for folder in folders:
                if folder in sys.path:
                    sys.path.remove(folder)


def _is_function_of(value: Any, module: types.ModuleType) -> bool:
    return isinstance(value, types.FunctionType) and value.__module__ == module.__name__
