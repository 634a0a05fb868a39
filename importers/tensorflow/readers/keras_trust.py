"""Refusing a Keras file that would choose code to run.

Keras builds a model by looking up the names in its config and calling what it finds. Keras 3 limits that look-up
itself. Keras 2 does not: a name may lead to any function of any module, and a TFOpLambda calls any function of
TensorFlow's, on arguments from the file. So each name is looked up here first, in the same way, and has to lead to
a part of a model or to arithmetic on tensors.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from importers.tensorflow.readers.keras_archives import KerasFile
from span.errors import UsageError

# Python bytecode, a function or a method by name, a pickle, and a SavedModel from elsewhere on the disk.
_RUNS_CODE = frozenset(
    {"__lambda__", "Lambda", "DropoutWrapper", "ResidualWrapper", "ClassMethod", "InstanceMethod", "InstanceProperty"}
    | {"TorchModuleWrapper", "TFSMLayer"}
)
_CALLS_A_FUNCTION = ("TFOpLambda", "SlicingOpLambda")
_OWN_PACKAGES = ("keras", "tf_keras", "tensorflow", "tensorflow_model_optimization", "builtins")
# The modules whose dispatchable functions only compute: none of them touches a file, a socket or a Python callable.
_ARITHMETIC = re.compile(
    r"""
      tensorflow\.python\.ops\.(gen_)?
        (array|bincount|bitwise|check|clip|ctc|embedding|histogram|image|linalg|manip|math|nn|random|sort
        |special_math|spectral|stateless_random)_ops(_impl|_stack)?
    | tensorflow\.python\.ops\.(nn_impl|linalg\.linalg_impl|signal\.\w+|tensor_getitem_override)
    | tensorflow\.python\.framework\.tensor_conversion
    | tf_keras\.src\.(activations|backend|losses)
    """,
    re.VERBOSE,
)


def refuse_code(file: KerasFile, keras: Any, provided: Collection[str] = ()) -> None:
    """`keras` is the package that will load the file, and `provided` names the classes that it will be handed."""
    for held in _code_in(file, keras, provided):
        raise UsageError(f"{file.path} holds {held}. If you trust the file, pass --trust or trust=True")


def _code_in(file: KerasFile, keras: Any, provided: Collection[str]) -> Iterator[str]:
    if file.pickled_weights:
        yield "weights in a pickle, which runs code that the file chooses"
    for item in file.objects():
        class_name, module = str(item["class_name"]), item.get("module")
        # Keras first looks among what the user has registered, where a function goes by its `config`.
        registered = str(item.get("config" if class_name == "function" else "registered_name"))
        known = registered in provided or keras.saving.get_registered_object(registered) is not None
        if class_name in _RUNS_CODE:
            yield f"a {class_name.strip('_')}, which runs code that the file chooses"
        elif isinstance(module, str) and not known and not _is_own(module):
            yield f"an object from the Python module {module!r}, which loading it would import"
        elif keras.__name__ == "tf_keras":
            yield from _code_for_keras_2(item, known)


def _code_for_keras_2(item: dict[str, Any], known: bool) -> Iterator[str]:
    class_name, config = str(item["class_name"]), item.get("config")
    classes = {class_name}
    if item.get("module") and not known:
        name = str({"function": config, "__typespec__": item.get("spec_name")}.get(class_name, class_name))
        found = _looked_up(name, item)
        if found is not None and not _is_harmless(found):
            yield f"a reference to {item['module']}.{name}, which is neither a part of a model nor arithmetic"
        classes.add(getattr(found, "__name__", class_name))
    for layer in classes:
        if isinstance(config, dict) and (called := _called_by(layer, config)) is not None:
            yield f"a {layer} that calls {called}, which is not just arithmetic"


def _looked_up(name: str, item: dict[str, Any]) -> Any:
    """What Keras 2 will find, or None if it will report that it finds nothing."""
    from tf_keras.src.saving.serialization_lib import _retrieve_class_or_fn

    kind = "function" if item["class_name"] == "function" else "class"
    try:
        return _retrieve_class_or_fn(name, item.get("registered_name", name), item["module"], kind, item)
    except TypeError:
        return None


def _called_by(class_name: str, config: dict[str, Any]) -> str | None:
    """The function or op that a layer applies, unless that is arithmetic. One that does not exist fails to load."""
    import tensorflow as tf
    from tensorflow.python.util.tf_export import get_symbol_from_name

    if class_name in _CALLS_A_FUNCTION:
        function = get_symbol_from_name(name := str(config.get("function")))
        return None if function is None or _is_arithmetic(function) else f"tf.{name}"
    if class_name == "TensorFlowOpLayer":
        node = config.get("node_def")
        name = str(node.get("op")) if isinstance(node, dict) else "an op in binary form"
        # ImmutableConst maps a file.
        computes = _ARITHMETIC.fullmatch(getattr(vars(tf.raw_ops).get(name), "__module__", ""))
        return None if computes and name != "ImmutableConst" else name
    return None


def _is_harmless(found: Any) -> bool:
    import tensorflow as tf

    if not isinstance(found, type):
        return _is_arithmetic(found)
    is_part = hasattr(found, "from_config") or issubclass(found, tf.TypeSpec)
    return is_part and _is_own(found.__module__) and found.__name__ not in _RUNS_CODE


def _is_arithmetic(function: Any) -> bool:
    """Only a function that TensorFlow dispatches can have become a layer by being applied to a Keras tensor."""
    return hasattr(function, "_tf_fallback_dispatchers") and _ARITHMETIC.fullmatch(function.__module__) is not None


def _is_own(module: str) -> bool:
    return module.partition(".")[0] in _OWN_PACKAGES
