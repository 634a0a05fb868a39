"""The arrays that a callable holds, taken out of it so that they keep their names in the module."""

import contextvars
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from importers.jax.model import dotted
from span.module import unique_names

# The path of the NNX module whose call is in progress.
_inside: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("module_path", default=())


class Opened(NamedTuple):
    """`call(weights, args, kwargs)` runs the model with these in place of its `weights`.

    It returns the result, and the weights as the call left them. `function` has the model's own signature.
    """

    function: Callable[..., Any]
    weights: dict[str, Any]
    call: Callable[[dict[str, Any], Sequence[Any], dict[str, Any]], tuple[Any, dict[str, Any]]]


def open_callable(model: Any) -> Opened:
    owner = getattr(model, "__self__", model)
    if _is_a(owner, "flax.nnx"):
        return _open_nnx(owner, "__call__" if owner is model else model.__name__)
    if _is_a(model, "flax.linen") and model.scope is None:
        model = model.apply
    if isinstance(model, functools.partial):
        names = argument_names(model.func, len(model.args))
        held = dict(zip(names, model.args, strict=True)) | model.keywords

        def rebuilt(tree: dict[str, Any]) -> Any:
            return functools.partial(model.func, *map(tree.get, names), **{key: tree[key] for key in model.keywords})

        return _open_tree(model, held, rebuilt)
    # Any other callable may be a pytree, as those of Equinox are.
    return _open_tree(model, model, lambda tree: tree)


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Those of the first `count` positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return named + [f"{rest}.{at}" for at in range(count - len(named))]


def leaves_by_name(tree: Any, root: str = "") -> dict[str, Any]:
    """In JAX's order, which sorts the keys of a dict."""
    leaves = jax.tree_util.tree_flatten_with_path(tree)[0]
    names = unique_names(dotted(root + jax.tree_util.keystr(path)) or "leaf" for path, _ in leaves)
    return dict(zip(names, (leaf for _, leaf in leaves), strict=True))


def with_leaves(tree: Any, replaced: dict[str, Any], root: str = "") -> Any:
    leaves = (replaced.get(name, leaf) for name, leaf in leaves_by_name(tree, root).items())
    return jax.tree_util.tree_unflatten(jax.tree_util.tree_structure(tree), leaves)


def _is_a(model: object, package: str) -> bool:
    """Whether it is a `Module` of this package, which is not imported to find out."""
    return any(one.__name__ == "Module" and one.__module__.startswith(package) for one in type(model).__mro__)


def _open_tree(model: Any, tree: Any, rebuilt: Callable[[Any], Any]) -> Opened:
    """An array of integers stays where it is: the model may well use it as a shape."""
    arrays = {name: leaf for name, leaf in leaves_by_name(tree).items() if isinstance(leaf, jax.Array | np.ndarray)}
    floats = {name: array for name, array in arrays.items() if jax.numpy.issubdtype(array.dtype, np.inexact)}

    def call(weights: dict[str, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return (rebuilt(with_leaves(tree, weights)) if weights else model)(*args, **kwargs), weights

    return Opened(model, floats, call)


def _open_nnx(module: Any, method: str) -> Opened:
    """The call is made on a copy, so the caller's module keeps its state."""
    from flax import nnx

    definition, state = nnx.split(module)

    def arrays(of: Any) -> dict[str, Any]:
        return {name.removesuffix(".value"): leaf for name, leaf in leaves_by_name(of).items()}

    def call(weights: dict[str, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        copy = nnx.merge(
            definition, jax.tree_util.tree_unflatten(jax.tree_util.tree_structure(state), weights.values())
        )
        for path, inner in list(nnx.iter_graph(copy)):
            if path and isinstance(inner, nnx.Module) and callable(inner):
                _name_calls(inner, tuple(map(str, path)))
        return getattr(copy, method)(*args, **kwargs), arrays(nnx.state(copy))

    return Opened(getattr(module, method), arrays(state), call)


def _name_calls(module: Any, path: tuple[str, ...]) -> None:
    """Unlike Linen, NNX opens no named scope for a module. This one gets a class of its own that does."""
    original = type(module)

    def scoped(self: Any, *args: Any, **kwargs: Any) -> Any:
        outer = _inside.get()
        own = path[len(outer) :] if path[: len(outer)] == outer else path
        entered = _inside.set(path)
        try:
            with jax.named_scope("/".join(own)):
                return original.__call__(self, *args, **kwargs)
        finally:
            _inside.reset(entered)

    members = {"__call__": scoped, "__module__": original.__module__}
    subclass = types.new_class(original.__name__, (original,), exec_body=lambda namespace: namespace.update(members))
    object.__setattr__(module, "__class__", subclass)
