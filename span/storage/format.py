"""`.span` files in the table of formats."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from span.boundary.format import SHARED_OPTIONS, Format
from span.errors import InputError, OptionError, UsageError
from span.ir.dims import DimLike
from span.ir.dtypes import DTypeLike, as_dtype, dtype_name
from span.module import Module
from span.storage.container import MAGIC

# The graph is already converted and holds no Python, so these have nothing to act on.
_WITHOUT_EFFECT = frozenset({"custom_convert_map", "trust", "unsupported"})


def _load(
    path: Path,
    *,
    shape: Mapping[str, Sequence[DimLike]] | None = None,
    dtype: Mapping[str, DTypeLike] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    freeze_params: bool = True,
    spans: bool = True,
    mmap: bool = True,
    **others: object,
) -> Module:
    from span.passes.extraction import extract
    from span.passes.specialization import specialize
    from span.passes.weights import bind_params_by_name, lift_params
    from span.storage.reader import read_module

    _check_options(others, shape=shape, dtype=dtype, constants=constants)
    mod = read_module(path, mapped=mmap, spans=spans)
    _check_names(mod, shape=shape, dtype=dtype)
    _check_dtypes(mod, dtype or {})
    if shape:
        mod = specialize(mod, shape)
    if not freeze_params:
        mod, _ = lift_params(mod)
    if constants:
        _check_names(mod, constants=constants)
        mod = bind_params_by_name(mod, {_real_name(mod, name): value for name, value in constants.items()})
    return extract(mod, outputs=outputs) if outputs else mod


def _real_name(mod: Module, name: str) -> str:
    return name if name in mod.inputs else mod.aliases.get(name, name)


def _check_options(others: Mapping[str, object], **by_name: object) -> None:
    if refused := [name for name, value in others.items() if name not in _WITHOUT_EFFECT and value is not None]:
        raise UsageError(f"a .span file has no option {refused[0]!r}")
    for option, value in by_name.items():
        if not isinstance(value, Mapping | None):
            raise UsageError(f"{option} must be a dict by name, not {value!r}")


def _check_names(mod: Module, **options: Mapping[str, object] | None) -> None:
    for option, names in options.items():
        for name in names or ():
            if _real_name(mod, name) not in mod.inputs:
                known = ", ".join(map(repr, mod.inputs))
                raise OptionError(f"the module has no tensor input {name!r}; it has {known}", option, name)


def _check_dtypes(mod: Module, dtypes: Mapping[str, DTypeLike]) -> None:
    for name, dtype in dtypes.items():
        type_ = mod.inputs[_real_name(mod, name)]
        if not hasattr(type_, "dtype") or type_.dtype != as_dtype(dtype):
            raise InputError(
                f"input {name!r} was imported as {type_}; import the source model again to make it "
                + dtype_name(as_dtype(dtype))
            )


FORMAT = Format("span", lambda path, head: head.startswith(MAGIC), _load, options=SHARED_OPTIONS | {"outputs"})
