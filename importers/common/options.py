"""The keywords that every importer takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

from span.errors import UsageError
from span.ir.dims import DimLike
from span.ir.dtypes import DTypeLike

CustomConverter: TypeAlias = Callable[[list[Any], dict[str, Any]], Any]
Shapes: TypeAlias = Mapping[str, Sequence[DimLike]]
DTypes: TypeAlias = Mapping[str, DTypeLike]


class SharedKeywords(TypedDict, total=False):
    """For an importer's `**options: Unpack[SharedKeywords]`. It names `custom_convert_map` itself."""

    freeze_params: bool
    constants: Mapping[str, Any] | None
    spans: bool
    unsupported: Literal["raise", "opaque"]
    trust: bool
    mmap: bool
    # The package takes this one out, before it calls an importer.
    original: Any


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    shape: Shapes = field(default_factory=dict)
    dtype: DTypes = field(default_factory=dict)
    custom_convert_map: Mapping[str, CustomConverter] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    freeze_params: bool = True
    spans: bool = True
    unsupported: Literal["raise", "opaque"] = "raise"
    trust: bool = False
    mmap: bool = True

    @classmethod
    def of(cls, **keywords: Any) -> "ImportOptions":
        """Check what a caller passed. None stands for a keyword's default."""
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, value in given.items():
            if name not in cls.__dataclass_fields__:
                raise UsageError(f"this model's importer has no option {name!r}")
            if name in ("shape", "dtype", "custom_convert_map", "constants") and not isinstance(value, Mapping):
                raise UsageError(f"{name} must be a dict by name, not {value!r}")
        if given.get("unsupported", "raise") not in ("raise", "opaque"):
            raise UsageError(f'unsupported is "raise" or "opaque", not {given["unsupported"]!r}')
        return cls(**given)
