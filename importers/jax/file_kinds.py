"""Telling the files of this importer from their first bytes, with no help from JAX."""

import re
import struct
from typing import Literal

MLIR_MAGIC = b"ML\xefR"
# After any comments: an alias of a location or a type, a module, or a function, in the short form or the generic one.
_TEXT = re.compile(
    rb"""(?:\xef\xbb\xbf)?(?:\s++|//[^\n]*+)*+
    (?: [\#!][\w.$-]+\s*=\s*(?:loc\(|[\#!]|tensor<|affine_)
      | (?:builtin\.)?module\s*(?:[@{]|attributes\b)
      | func\.func\s
      | "(?:builtin\.module|func\.func)"\( )""",
    re.VERBOSE,
)
# Of the table `Exported`: the function's name, the trees of its arguments and results, and the module.
_ALWAYS_WRITTEN = 1, 2, 4, 13
_LATEST_PLAUSIBLE_VERSION = 99


def file_kind(head: bytes) -> Literal["mlir", "export"] | None:
    if head.startswith(MLIR_MAGIC) or _TEXT.match(head):
        return "mlir"
    return "export" if _is_export(head) else None


def _is_export(head: bytes) -> bool:
    """It is a FlatBuffer with no identifier, so it is told by the fields of its root, which is written first."""
    try:
        (root,) = struct.unpack_from("<I", head)
        (distance,) = struct.unpack_from("<i", head, root)
        if not 4 <= root - distance < root:
            return False
        length, size, *offsets = struct.unpack_from(f"<{max(_ALWAYS_WRITTEN) + 3}H", head, root - distance)
        (version,) = struct.unpack_from("<H", head, root + offsets[0])
    except struct.error:
        return False
    fields_fit = all(4 <= offsets[field] < size for field in (0, *_ALWAYS_WRITTEN))
    return fields_fit and 2 * len(offsets) + 4 <= length <= distance and 2 <= version <= _LATEST_PLAUSIBLE_VERSION
