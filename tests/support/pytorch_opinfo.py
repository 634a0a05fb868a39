"""PyTorch's OpInfo database as small modules, each with its inputs and torch's own results."""

import warnings
from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

# What these return is whatever the memory held.
_UNINITIALISED = ("empty", "new_empty", "resize_")


class Sample(torch.nn.Module):
    """One call of an operator. Its tensors are the inputs, and its other arguments are fixed."""

    def __init__(self, operator, sample):
        super().__init__()
        self.function = operator.op
        self.leaves, self.structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.inputs = tuple(leaf.detach().clone() for leaf in self.leaves if isinstance(leaf, torch.Tensor))
        self.leaves = [... if leaf is ... else torch.Tensor if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        self.eval()

    def forward(self, *tensors):
        remaining = iter(tensors)
        leaves = [next(remaining) if leaf is torch.Tensor else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return tuple(pytree.tree_leaves(self.function(*args, **kwargs)))

    def fresh_inputs(self):
        return tuple(tensor.clone() for tensor in self.inputs)


@dataclass
class Case:
    name: str
    module: Sample
    expected: tuple

    @property
    def repeatable(self):
        with _DrawDetector() as detector:
            self.module(*self.module.fresh_inputs())
        return not detector.drew and not self.name.startswith(_UNINITIALISED)


class _DrawDetector(TorchDispatchMode):
    """OpInfo seeds the generator around a random operator, so only a look inside shows that it drew."""

    drew = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in function.tags else None
        result = function(*args, **kwargs or {})
        self.drew |= before is not None and not torch.equal(before, torch.get_rng_state())
        return result


def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


def cases(operator, most, dtype=torch.float32):
    """Up to `most` samples, spread evenly over those whose results are real, dense and not empty."""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [case for sample in operator.sample_inputs("cpu", dtype) if (case := _case(operator, sample))]
    if len(found) <= most:
        return found
    return [found[round(index * (len(found) - 1) / (most - 1))] for index in range(most)]


def _case(operator, sample):
    try:
        module = Sample(operator, sample)
        expected = module(*module.fresh_inputs())
    except Exception:
        return None
    dense = all(tensor.layout == torch.strided for tensor in module.inputs)
    if not dense or not expected or not all(map(_is_plain, expected)):
        return None
    return Case(operator.name, module, tuple(tensor.detach().clone() for tensor in expected))


def _is_plain(value):
    return torch.is_tensor(value) and value.layout == torch.strided and not value.is_complex() and value.numel() > 0
