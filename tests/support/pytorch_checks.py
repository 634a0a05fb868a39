"""Holding the import of a torch module to torch's own results, through each of the readers."""

import copy
import inspect
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree as pytree

from importers import from_pytorch
from importers.pytorch.dtypes import to_array
from tests.support.importing import check_calls, check_import
from tests.support.matching import OPERATOR, sample


class Function(torch.nn.Module):
    """A function of tensors as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return self.function(*inputs)


def tensor(*shape, **options):
    return torch.from_numpy(sample(*shape, **options))


def arrays(value):
    """The tensors and numbers in a nested value, as a flat list of arrays."""
    leaves = [leaf for leaf in pytree.tree_leaves(value) if leaf is not None]
    return [to_array(leaf, copy=True) if torch.is_tensor(leaf) else np.asarray(leaf) for leaf in leaves]


def fresh(inputs):
    return pytree.tree_map_only(torch.Tensor, torch.clone, tuple(inputs))


def reloaded(script):
    buffer = io.BytesIO()
    torch.jit.save(script, buffer)
    return torch.jit.load(io.BytesIO(buffer.getvalue()))


def prepared(reader, model, inputs, dynamic_shapes=None):
    """What `from_pytorch` is given for a reader: traced, scripted, loaded, exported, decomposed or archive."""
    model = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else model
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if reader == "scripted":
            return torch.jit.script(model)
        module = model if isinstance(model, torch.nn.Module) else Function(model)
        if reader in ("traced", "loaded"):
            before = [buffer.clone() for buffer in module.buffers()]
            script = torch.jit.trace(module, fresh(inputs), check_trace=False, strict=False)
            for buffer, value in zip(module.buffers(), before, strict=True):
                buffer.copy_(value)
            return script if reader == "traced" else reloaded(script)
        shapes = (dynamic_shapes,) if dynamic_shapes and module is not model else dynamic_shapes
        program = torch.export.export(module, fresh(inputs), dynamic_shapes=shapes)
        if reader != "archive":
            return program.run_decompositions() if reader == "decomposed" else program
        with tempfile.TemporaryDirectory() as folder:
            torch.export.save(program, Path(folder) / "model.pt2")
            return _Saved((Path(folder) / "model.pt2").read_bytes())


class _Saved(bytes):
    """The contents of a .pt2 file."""


def importer(source, inputs, **options):
    def imported(spans=True):
        if not isinstance(source, _Saved):
            examples = (
                tuple(inputs) if not hasattr(source, "graph_signature") and "input_infos" not in options else None
            )
            return from_pytorch(source, example_inputs=examples, spans=spans, **options)
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "model.pt2").write_bytes(source)
            return from_pytorch(Path(folder) / "model.pt2", spans=spans, mmap=False, **options)

    return imported


def check(model, *inputs, readers=("traced",), tolerance=OPERATOR, dynamic_shapes=None, also=(), **options):
    """Import through each reader and compare, on `inputs` and on each set in `also`. Gives the last module."""
    for reader in readers:
        source = prepared(reader, model, inputs, dynamic_shapes)
        for given in (inputs, *also):
            with torch.no_grad():
                expected = arrays(copy.deepcopy(model)(*fresh(given)))
            mod = check_import(importer(source, inputs, **options), arrays(given), expected, tolerance)
    return mod


def check_state(model, calls, readers, tolerance=OPERATOR, **options):
    """As `check`, for a model that keeps state over `calls`, each a tuple of inputs."""
    reference = copy.deepcopy(model)
    with torch.no_grad():
        expected = [(arrays(inputs), arrays(reference(*fresh(inputs)))) for inputs in calls]
    for reader in readers:
        mod = check_calls(importer(prepared(reader, model, calls[0]), calls[0], **options), expected, tolerance)
    return mod


def line_of(function, text):
    """ "file.py:42" for the line of `function` that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = [index for index, line in enumerate(lines) if text in line]
    return f"{Path(inspect.getsourcefile(function)).name}:{first + offset}"
