"""Weights that are tensor subclasses, as torchao's are. Such a weight holds nothing but its inner tensors."""

from typing import Any

ACCESS = "export::access_subclass_inner_tensor"


def with_reachable_inner_tensors(exported: Any) -> Any:
    """The program, in which each subclass is only asked for its inner tensors, or else is replaced by them."""
    used = (user for node in exported.graph.nodes if _holds_subclass(node) for user in node.users)
    return exported if all(map(is_access, used)) else exported.run_decompositions({})


def is_access(node: Any) -> bool:
    return getattr(getattr(node.target, "_schema", None), "name", None) == ACCESS


def inner_tensors(exported: Any, weights: dict[str, tuple[str, Any]]) -> dict[str, tuple[str, Any]]:
    """By node, the path and the tensor that it takes out of a subclass. `weights` gives the same for the inputs."""
    found = dict(weights)
    for node in filter(is_access, exported.graph.nodes):
        if node.args[0].name in found:
            path, owner = found[node.args[0].name]
            found[node.name] = f"{path}.{node.args[1]}", getattr(owner, node.args[1])
    return {name: held for name, held in found.items() if name not in weights}


def _holds_subclass(node: Any) -> bool:
    return (node.op == "placeholder" or is_access(node)) and hasattr(node.meta.get("val"), "__tensor_flatten__")
