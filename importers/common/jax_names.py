"""The names that JAX gives its operations, such as `jit(apply)/Net/while/body/cell/tanh`."""

import functools
import re

# JAX's own steps: calls, the parts of loops and branches, and an einsum's equation.
_MACHINERY = re.compile(
    r"(?<![^/])(p?jit\([^/]*\)|while(/(body|cond))?|cond/branch_\d+_fun|[^/]*->[^/]*"
    r"|(closed|core|custom_[jv]+p)_call(_jaxpr)?|checkpoint|remat2?|rematted_computation)/"
)
_TRANSFORMED = re.compile(r"\b(?:vmap|jvp|transpose)\(([^()]*(?:\([^()]*\)[^()]*)?)\)")


@functools.lru_cache(maxsize=4096)
def scope_of(path: str) -> str:
    """The named scopes and Flax modules in an operation's path, which is its name less the last component."""
    replaced = 1
    while replaced:
        path, replaced = _TRANSFORMED.subn(r"\1", path)
    scopes: list[str] = []
    for part in filter(None, _MACHINERY.sub("", f"{path}/").split("/")):
        # Flax names a method other than `__call__` after its module, as in `cell/cell.initialize_carry`.
        module, is_method, _ = part.rpartition(".")
        if scopes and scopes[-1].rpartition(".")[0] == part:
            scopes.pop()
        if not (is_method and scopes[-1:] == [module]):
            scopes.append(part)
    return "/".join(scopes)
