"""The entry in the table of formats for a name on the hub, a checkpoint's folder and an export's folder."""

from pathlib import Path

from importers.huggingface.checkpoints import Checkpoint
from importers.huggingface.folders import Export
from importers.huggingface.hub import download, is_hub_name
from importers.huggingface.layout import is_checkpoint, is_export
from span.boundary.named import NamedModel


def matches(name: Path, head: bytes) -> bool:
    return is_hub_name(name) or (name.is_dir() and (is_checkpoint(name) or is_export(name)))


def unpack(name: Path, trust: bool) -> NamedModel:
    folder = download(name, trust=trust) if is_hub_name(name) else name
    return (Checkpoint if is_checkpoint(folder) else Export)(name, folder, trust=trust)
