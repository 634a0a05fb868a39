"""Keeps float32 arithmetic in float32, whatever torch's process-wide settings are.

The settings form a tree: one for the process, one for each library, and one for each kind of operator in it. Reading
one gives what it inherits, but writing that back would end the inheritance. So they are changed from the top down, and
one is overwritten only when its value has shown itself to be its own.
"""

import contextlib
import threading
from collections.abc import Iterator

import torch

# Held while any setting is changed, so that no thread takes another's change for the user's choice.
_lock = threading.RLock()
_OPERATORS = ("matmul", "conv", "rnn")
# torch.backends has no attribute that sets mkldnn's own precision.
_read, _write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter


@contextlib.contextmanager
def full_precision(device: torch.device, *, tf32: bool) -> Iterator[None]:
    """Turns off autocast and the reduced forms of float32 (but TF32, if asked for), and restores them afterwards.

    On CUDA one thread is inside at a time.
    """
    library = "cuda" if device.type == "cuda" else "mkldnn"
    wanted = ("tf32",) if tf32 and device.type == "cuda" else ("ieee", "none")
    with contextlib.ExitStack() as stack:
        with _lock:
            must_change = any(_read(library, operator) not in wanted for operator in _OPERATORS)
            if must_change or device.type == "cuda":
                stack.enter_context(_lock)
            if must_change:
                stack.callback(_write, library, "all", _own_precision(library))
                _write(library, "all", wanted[0])
                for operator in _OPERATORS:
                    if (own := _read(library, operator)) not in wanted:
                        stack.callback(_write, library, operator, own)
                        _write(library, operator, wanted[0])
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def _own_precision(library: str) -> str:
    """The library's setting, or "none" if it follows that of the process."""
    inherited = _read("generic", "all")
    _write("generic", "all", "none")
    own: str = _read(library, "all")
    _write("generic", "all", inherited)
    return own
