"""The ways in which a tensor's elements reach Python without passing through an operator."""

from typing import Any, Protocol

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from importers.pytorch.eager.watching import tensors_in

# These give Python the tensor's own memory.
LENDERS = {torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__}
_READERS = LENDERS | {
    getattr(torch.Tensor, name) for name in ("tolist", "item", "__float__", "__int__", "__index__", "__complex__")
}
_INDEXERS = {torch.Tensor.__getitem__, torch.Tensor.__setitem__}
_CONSTRUCTORS = _INDEXERS | {torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor}


class Reader(Protocol):
    reads: int

    def expect(self, tensor: Any, *, lends: bool = False) -> None:
        """Python has read this tensor's elements. If it `lends` them, it sees later writes too."""


class PythonReads(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self._reader = reader

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads, kwargs = self._reader.reads, kwargs or {}
        if function in _CONSTRUCTORS:
            for tensor in _copied_as_numbers(function, args, kwargs):
                self._reader.expect(tensor)
        result = function(*args, **kwargs)
        if function in _READERS and self._reader.reads == reads:
            self._reader.expect(args[0], lends=function in LENDERS)
            if isinstance(result, np.ndarray) and not result.flags.owndata:
                # A write through the array could not be recorded.
                result.flags.writeable = False
        return result


def _copied_as_numbers(function: Any, args: Any, kwargs: Any) -> list[Any]:
    """The tensors in a list that becomes a tensor, as in `torch.tensor([a, b])` and `x[[a, b]]`."""
    if function in _INDEXERS:
        items = args[1] if isinstance(args[1], tuple) else args[1:2]
    else:
        items = (*args, *kwargs.values())
    return tensors_in(*(item for item in items if isinstance(item, list | tuple)))
