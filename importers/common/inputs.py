"""A model's inputs: what the file declares, with the caller's `shape`, `dtype` and `constants` applied."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from importers.common.options import ImportOptions
from span.errors import InputError, MissingShapeError, OptionError, TypeCheckError
from span.ir.dims import UNKNOWN, Dim, DimLike, as_dim, format_shape, symbol
from span.ir.dtypes import FLOAT32, DType, DTypeLike, as_dtype
from span.ir.expr import Constant, Var, const
from span.ir.types import TensorType, Type
from span.ir.values import as_value


class Inputs:
    """The inputs declared so far, in order."""

    def __init__(self, options: ImportOptions) -> None:
        self._options = options
        self.variables: dict[str, Var] = {}
        self.aliases: dict[str, str] = {}
        self._names: dict[str, None] = {}
        self._symbols = {dim for shape in options.shape.values() for dim in _listed(shape) if isinstance(dim, str)}

    def tensor(
        self, name: str, shape: Sequence[DimLike] | None, dtype: DTypeLike | None, aliases: Sequence[str]
    ) -> Var | Constant:
        keys = [name, *aliases]
        given_shape, given_dtype = _lookup(self._options.shape, keys), _lookup(self._options.dtype, keys)
        fixed = _lookup(self._options.constants, keys)
        try:
            chosen = dtype if given_dtype is None else given_dtype
            element = None if chosen is None else as_dtype(chosen)
            dims = None if given_shape is None else [as_dim(None if d == -1 else d) for d in _listed(given_shape)]
        except TypeCheckError as error:
            raise InputError(f"input {name!r}: {error}") from error
        dims = _over_declared(name, dims, shape)
        if fixed is not None:
            self._declare(name, aliases)
            return _constant(name, fixed, dims, element)
        if dims is None:
            raise MissingShapeError(
                f"the model does not give the rank of its input {name!r}. State its own sizes, written as in "
                f"--shape {name}=1,224,224,3 or shape={{{name!r}: (1, 224, 224, 3)}}",
                name,
                has_dtype=element is not None,
            )
        self._symbols.update(map(str, dims))
        named = [self._fresh_symbol(name, axis) if dim is UNKNOWN else dim for axis, dim in enumerate(dims)]
        return self.typed(name, TensorType(named, FLOAT32 if element is None else element), aliases)

    def typed(self, name: str, type_: Type, aliases: Sequence[str]) -> Var:
        self._declare(name, aliases)
        variable = self.variables[name] = Var(name, type_)
        return variable

    def check_all_used(self) -> None:
        """A name in `shape`, `dtype` or `constants` that is no input's is a mistake, not something to pass over."""
        for option in ("shape", "dtype", "constants"):
            for key in getattr(self._options, option):
                if key not in self._names and key not in self.aliases:
                    listed = ", ".join(map(repr, self._names))
                    raise OptionError(f"{option} names {key!r}, but the inputs are {listed}", option, key)

    def _declare(self, name: str, aliases: Sequence[str]) -> None:
        if name in self._names:
            raise InputError(f"the model has two inputs named {name!r}")
        self._names[name] = None
        self.aliases.update((alias, name) for alias in aliases if alias != name)

    def _fresh_symbol(self, input_name: str, axis: int) -> Dim:
        name = re.sub(r"^(?=\d)|\W", "_", f"{input_name}_dim{axis}", flags=re.ASCII)
        while name in self._symbols:
            name += "_"
        self._symbols.add(name)
        return symbol(name)


def _listed(shape: Any) -> list[Any]:
    if isinstance(shape, str) or not hasattr(shape, "__iter__"):
        raise InputError(f"a shape is a list of dimensions, such as (1, 3, 224, 224), not {shape!r}")
    return list(shape)


def _over_declared(name: str, given: list[Dim] | None, declared: Sequence[DimLike] | None) -> list[Dim] | None:
    """The shape that the caller gave, which must have the rank that the file declares; or else the file's."""
    if declared is None:
        return given
    dims = [as_dim(dim) for dim in declared]
    if given is not None and len(given) != len(dims):
        raise InputError(
            f"input {name!r}: expected a shape of rank {len(dims)}, like {format_shape(dims)}, "
            f"got {format_shape(given)}"
        )
    return dims if given is None else given


def _lookup(by_name: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((by_name[key] for key in keys if key in by_name), None)


def _constant(name: str, value: Any, dims: list[Dim] | None, dtype: DType | None) -> Constant:
    """One number fills a declared static shape, and a declared scalar takes a list of one."""
    dtype = const(value).dtype if dtype is None else dtype
    static = None if dims is None else TensorType(dims, dtype).static_shape
    given = np.asarray(value)
    # Through lists, so that NumPy's default float64 and int64 are taken as literals are.
    literal = given.tolist() if given.size and given.dtype != dtype and given.dtype.kind in "biuf" else given
    if dtype == np.bool_ and given.dtype.kind in "iu" and np.isin(given, (0, 1)).all():
        literal = given.astype(bool)
    spread = static is not None and given.size == 1
    expected = TensorType(given.shape if spread or dims is None else dims, dtype)
    data = as_value(literal, expected, f"the constant for {name!r}", {})
    return Constant(np.array(np.broadcast_to(data.reshape(()), static or ()) if spread else data))
