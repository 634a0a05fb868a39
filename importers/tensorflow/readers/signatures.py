"""A MetaGraphDef's signatures, and choosing among them."""

from collections.abc import Collection

from importers.tensorflow.model import Model, Proto, Signature
from importers.tensorflow.tensors import shape_of
from span.errors import InvalidModelError, OptionError


def choose_signature(names: Collection[str], wanted: str | None, title: str) -> str | None:
    """`wanted`, else "serving_default", else the only one. None if the model has none."""
    if not names:
        refuse_signature(wanted, title)
        return None
    chosen = wanted or (next(iter(names)) if len(names) == 1 else "serving_default")
    if chosen not in names:
        problem = f"has no signature {wanted!r}" if wanted else "has no default signature"
        listed = ", ".join(map(repr, sorted(names)))
        raise OptionError(f"{title} {problem}; choose among {listed} with --signature or signature=", "signature")
    return chosen


def refuse_signature(wanted: str | None, title: str) -> None:
    if wanted is not None:
        raise OptionError(f"{title} has no signatures, so {wanted!r} cannot be chosen", "signature")


def from_meta_graph(meta: Proto, title: str, signature: str | None) -> Model:
    if not meta.graph_def.node:
        raise InvalidModelError(f"{title} holds no graph: it was cut off, or saved without one")
    # Names with two leading underscores are the initialiser and the training step.
    names = [name for name in meta.signature_def if not name.startswith("__")]
    chosen = choose_signature(names, signature, title)
    return Model(
        graph=meta.graph_def,
        title=title,
        signature=None if chosen is None else _signature(meta.signature_def[chosen]),
        op_defs=meta.meta_info_def.stripped_op_list.op,
    )


def _signature(definition: Proto) -> Signature:
    shapes = {
        key: shape_of(info.tensor_shape) for key, info in definition.inputs.items() if info.HasField("tensor_shape")
    }
    return Signature(_tensor_names(definition.inputs), _tensor_names(definition.outputs), shapes)


def _tensor_names(infos: Proto) -> dict[str, str]:
    """A sparse or ragged tensor is its components."""
    names: dict[str, str] = {}
    for key, info in sorted(infos.items()):
        if info.HasField("coo_sparse"):
            parts = ("indices", "values", "dense_shape")
            names |= {f"{key}/{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
        elif info.HasField("composite_tensor"):
            names |= {f"{key}/{index}": part.name for index, part in enumerate(info.composite_tensor.components)}
        else:
            names[key] = info.name
    return names
