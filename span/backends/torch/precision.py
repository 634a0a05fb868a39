"""Keeps float32 arithmetic in float32, whatever torch's process-wide settings are."""

import contextlib
import threading
from collections.abc import Iterator

import torch

# Held while any setting is changed, so that no thread takes another's change for the user's choice.
_lock = threading.RLock()


@contextlib.contextmanager
def full_precision(device: torch.device, *, tf32: bool) -> Iterator[None]:
    """Turns off autocast and the reduced forms of float32 (but TF32, if asked for), and restores them afterwards.

    On CUDA one thread is inside at a time.
    """
    backends = torch.backends
    if device.type == "cuda":
        settings = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    else:
        settings = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    wanted = ("tf32",) if tf32 and device.type == "cuda" else ("ieee", "none")
    with contextlib.ExitStack() as stack:
        with _lock:
            changed = [setting for setting in settings if setting.fp32_precision not in wanted]
            if changed or device.type == "cuda":
                stack.enter_context(_lock)
            for setting in changed:
                stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                setting.fp32_precision = wanted[0]
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield
