"""Which constants go by a name, and how names are kept apart."""

from collections.abc import Iterable

from span.ir.dtypes import is_float, kind
from span.ir.expr import Constant

_LONGEST_INLINE = 8


def prints_inline(constant: Constant) -> bool:
    """Scalars and short vectors do, but for a vector of float weights, whose name says more."""
    data = constant.data
    if data.ndim > 1 or data.size > _LONGEST_INLINE or kind(data.dtype) in ("string", "complex"):
        return False
    return not (constant.name and data.ndim == 1 and is_float(data.dtype))


def unique_names(names: Iterable[str]) -> list[str]:
    """`names`, with `_1`, `_2`, ... added to repeats. The first use of each name keeps it."""
    given = list(names)
    taken = set(given)
    last_suffix: dict[str, int] = {}
    unique = []
    for name in given:
        candidate = name
        if name in last_suffix:
            while candidate in taken:
                last_suffix[name] += 1
                candidate = f"{name}_{last_suffix[name]}"
            taken.add(candidate)
        last_suffix.setdefault(name, 0)
        unique.append(candidate)
    return unique
