"""A PyTorch model under `torch.compile`. It runs in this process, where the model's own Python is."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import NotRunnableError
from span.ir.dtypes import Array, as_dtype
from span.ir.values import Value
from span.runtimes.hosted import ANOTHER_MODEL
from span.support.extras import require

PLAINER = ({"backend": "aot_eager"}, {"backend": "eager"})


def start(source: Source, *, timed: bool, backend: str = "inductor", mode: str | None = None) -> Session:
    torch = require("torch", "Running a model under torch.compile")
    if timed:
        raise NotRunnableError("torch.compile's kernels do not name their nodes; profile with --target torch")
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        raise NotRunnableError(f"torch.compile has no backend {backend!r}")
    function, examples = _callable(torch, source)
    compiled = torch.compile(function, backend=backend, mode=mode)
    trees = torch.utils._pytree

    def run(inputs: Mapping[str, Value]) -> Recording:
        leaves, structure = trees.tree_flatten(examples)
        values = [_tensor(torch, inputs[name]) for name in source.mod.inputs]
        places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor | np.ndarray)]
        if len(places) != len(values):
            raise NotRunnableError(f"{ANOTHER_MODEL}, or some of its inputs are not tensors")
        for at, value in zip(places, values, strict=True):
            leaves[at] = value
        args, kwargs = trees.tree_unflatten(leaves, structure)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results = _arrays(torch, compiled(*args, **kwargs))
        return Recording(f"torch.compile ({backend})", dict(zip(source.mod.outputs, results, strict=False)))

    return run


def _callable(torch: Any, source: Source) -> tuple[Callable[..., Any], Any]:
    """What to compile, and arguments for it whose tensors stand where the module's inputs go."""
    model = source.model
    if source.path is not None and source.path.suffix == ".pt2":
        if not source.options.get("trust"):
            raise NotRunnableError("torch unpickles parts of a .pt2 file as it loads it, so this needs --trust")
        with warnings.catch_warnings(action="ignore"):
            model = torch.export.load(source.path)
    if isinstance(model, torch.export.ExportedProgram):
        structure = model.call_spec.in_spec
        declared = [x.arg for x in model.graph_signature.input_specs if x.kind.name == "USER_INPUT"]
        leaves = [argument.value if hasattr(argument, "value") else torch.empty(0) for argument in declared]
        model, examples = model.module(), torch.utils._pytree.tree_unflatten(leaves, structure)
    elif isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule):
        given = source.options.get("example_inputs", ())
        examples = ((), dict(given)) if isinstance(given, Mapping) else (_as_tuple(given), {})
    else:
        raise NotRunnableError("torch.compile takes an nn.Module, an exported program or a .pt2 file, not TorchScript")
    # A run would change the buffers that are the model's state.
    return copy.deepcopy(model) if source.mod.state else model, examples


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _tensor(torch: Any, value: Array) -> Any:
    """NumPy has no narrow floats of its own, and float32 holds all of them."""
    if value.dtype.isbuiltin == 1:
        return torch.tensor(value)
    return torch.tensor(value.astype(np.float32)).to(getattr(torch, value.dtype.name))


def _arrays(torch: Any, result: Any) -> Iterator[Array]:
    if isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _arrays(torch, item)
    elif isinstance(result, torch.Tensor):
        dtype = as_dtype(str(result.dtype).removeprefix("torch."))
        yield (result if dtype.isbuiltin == 1 else result.float()).numpy(force=True).astype(dtype)
    elif result is not None:
        yield np.asarray(result)
