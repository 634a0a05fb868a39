"""`input_infos`: the inputs' names in order, with their shapes and dtypes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

from importers.common.options import ImportOptions
from span.errors import UsageError

InputInfo: TypeAlias = tuple[str, Any]


def with_input_infos(infos: Sequence[InputInfo] | None, options: ImportOptions) -> tuple[list[str], ImportOptions]:
    """The names, and `options` with the shapes and dtypes added.

    An argument that is a tuple or a list of tensors is described by a list, and its inputs are `name_0`, `name_1`...
    """
    shapes: dict[str, Any] = {}
    dtypes: dict[str, Any] = {}

    def describe(name: str, info: Any) -> None:
        if not isinstance(info, list | tuple):
            raise UsageError(f"input {name!r} needs a shape or (shape, dtype), not {info!r}")
        if not info or not isinstance(info[0], list | tuple):
            shapes[name] = tuple(info)
        elif len(info) == 2 and not isinstance(info[1], list | tuple):
            shapes[name] = tuple(info[0])
            dtypes[name] = str(info[1]).removeprefix("torch.") if "torch." in str(info[1]) else info[1]
        else:
            for index, item in enumerate(info):
                describe(f"{name}_{index}", item)

    entries = [] if infos is None else infos
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[0], str) for entry in entries
    ):
        raise UsageError(f"input_infos is a list such as [('input0', (1, 3, 224, 224))], not {infos!r}")
    for name, info in entries:
        describe(name, info)
    merged = dataclasses.replace(options, shape={**shapes, **options.shape}, dtype={**dtypes, **options.dtype})
    return [name for name, _ in entries], merged
