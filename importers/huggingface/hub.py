"""`hf:ID`: the only place where Modelspan uses the network, through the hub's own client and into its cache."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from importers.huggingface.folders import HUB_SETTINGS, NEEDS_TRUST
from importers.huggingface.layout import ROLE_OF_STEM, holds, is_checkpoint, is_export
from span.errors import InvalidModelError, UsageError
from span.support.extras import require
from span.support.quoting import printable

_NAME = re.compile(r"hf:(?P<id>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>[\w./-]+))?", re.ASCII)
_SETTINGS = ["*.json", "vocab.txt", "merges.txt", "*.model", "*.spm", "*.tiktoken", "*.jinja"]
_SAFE_WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors"]
_EXPORTS = [f"{folder}{stem}.onnx*" for folder in ("", "onnx/") for stem in ROLE_OF_STEM]


def is_hub_name(name: Path) -> bool:
    """A name that a real file has is not one."""
    return str(name).startswith("hf:") and not os.path.lexists(name)


def download(name: Path, *, trust: bool) -> Path:
    """A repository may hold the same weights in many formats, and only the first kind that we read is fetched."""
    match = _NAME.fullmatch(name.as_posix())
    if match is None:
        raise UsageError(
            f"{printable(str(name))} is not the name of a model on the hub, such as hf:OWNER/NAME[@REVISION]"
        )
    folder = _snapshot(match, [*_SETTINGS, *_SAFE_WEIGHTS, *["*.py"] * trust], ["*/*"])
    if not is_checkpoint(folder):
        _snapshot(match, ["*.onnx*"] if holds(folder, "genai_config.json") else _EXPORTS, [])
    if not is_checkpoint(folder) and not is_export(folder) and trust:
        _snapshot(match, ["pytorch_model*.bin"], [])
    if not is_checkpoint(folder) and not is_export(folder):
        advice = "" if trust else f". If its weights are a pickle, opening it may run Python from it. {NEEDS_TRUST}"
        raise InvalidModelError(f"{name} holds neither a checkpoint of transformers nor an ONNX export of one{advice}")
    return folder


def _snapshot(name: re.Match[str], wanted: Sequence[str], ignored: Sequence[str]) -> Path:
    hub = require("huggingface_hub", f"Downloading {name[0]}")
    try:
        with HUB_SETTINGS:
            return Path(
                hub.snapshot_download(
                    name["id"], revision=name["revision"], allow_patterns=wanted, ignore_patterns=ignored
                )
            )
    except Exception as error:  # the client's errors, and those of its HTTP library, have no base class in common
        lines = [line for line in str(error).split("\n") if line.strip()]
        raise InvalidModelError(f"cannot download {name[0]}: {printable(' '.join(lines[:3]))}") from error
