"""A model that is given by a name or a folder, and what comes with it."""

import abc
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from span.errors import InvalidModelError
from span.ir.dims import DimLike
from span.support.files import read_bytes
from span.support.quoting import printable


@dataclass(frozen=True)
class Hints:
    """What is known of the call that is wanted, for a model that makes up its own example inputs.

    `given` are the user's values by position or name, and `shapes` the user's shapes. `beside` are the shapes of the
    inputs of a model that it is to be compared with.
    """

    given: Mapping[int | str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[DimLike]] = field(default_factory=dict)
    beside: Mapping[str, Sequence[DimLike]] = field(default_factory=dict)


class NamedModel(abc.ABC):
    """`name` is what the user gave, and `folder` is where the model's files are on this machine.

    A model that was exported as several files has them in `parts`, by their roles, such as "encoder", "decoder" and
    "decoder_with_past". `options` are the defaults for its importer.
    """

    makes_up_examples = False

    def __init__(self, name: Path, folder: Path | None = None) -> None:
        self.name = name
        self.folder = folder
        self.parts: Mapping[str, Path] = {}
        self.options: Mapping[str, Any] = {}

    @property
    def title(self) -> str:
        return printable(str(self.name))

    @property
    @abc.abstractmethod
    def model(self) -> Any:
        """The whole model, as a framework's own object or as the path of a file. It is built when first asked for."""

    def examples(self, hints: Hints | None = None) -> Any:
        """Arguments to call the model with, as `example_inputs` takes them, or None."""
        return None

    def settings(self, stem: str) -> dict[str, Any]:
        """What a JSON file of the folder holds, as for "config" or "generation_config". Empty if there is none."""
        return {} if self.folder is None else read_settings(self.folder / f"{stem}.json")

    def has(self, what: str) -> bool:
        """Whether it comes with a "tokenizer", or with a "processor"."""
        return False

    def tokenizer(self) -> Any:
        raise InvalidModelError(f"{self.title} comes with no tokenizer")

    def processor(self) -> Any:
        """What turns a sound or a picture into the model's inputs."""
        raise InvalidModelError(f"{self.title} comes with no processor")


def read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        settings = json.loads(bytes(read_bytes(path, mapped=False)))
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise InvalidModelError(f"{path} should hold a JSON object")
    return settings
