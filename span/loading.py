"""`span.load`: the table of formats, with the source maps that lie above it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from span import formats
from span.ir.dims import DimLike
from span.ir.dtypes import DTypeLike
from span.module import Module


def load(
    path: str | os.PathLike[str],
    *,
    shape: Mapping[str, Sequence[DimLike]] | None = None,
    dtype: Mapping[str, DTypeLike] | None = None,
    outputs: Sequence[str] | None = None,
    original: Any = None,
    **options: Any,
) -> Module:
    """Import a model file or folder of any format, which is told by its content, or `hf:ID` or `FILE.py:FUNCTION`.

    `original` is the model that this one was converted from, whose modules and lines its spans then gain.
    `options` are the importers' keywords.
    """
    if original is None:
        return formats.load(path, shape=shape, dtype=dtype, outputs=outputs, **options)
    from span.debug.sourcemap.originals import load_mapped

    return load_mapped(path, original, {"shape": shape, "dtype": dtype, "outputs": outputs, **options})
