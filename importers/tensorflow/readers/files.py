"""Models in files: frozen graphs, checkpoints and SavedModels."""

import re
from collections.abc import Sequence
from pathlib import Path

from importers.common.options import ImportOptions
from importers.tensorflow.containers import HEAD_BYTES, SAVED_MODEL_FILES, container_of
from importers.tensorflow.model import Model, Proto
from importers.tensorflow.readers.checkpoint import Checkpoint, old_format_files
from importers.tensorflow.readers.keras_files import read_keras_file
from importers.tensorflow.readers.messages import parse_file
from importers.tensorflow.readers.restoring import saved_variables
from importers.tensorflow.readers.signatures import from_meta_graph, refuse_signature
from importers.tensorflow.readers.stacks import recorded_stacks, saved_stacks
from span.errors import InvalidModelError, UsageError
from span.support.file_kinds import what_it_is
from span.support.files import read_bytes, read_head

_LATEST_CHECKPOINT = re.compile(rb'^model_checkpoint_path:\s*"(.*)"', re.MULTILINE)
_SHARD = re.compile(r"(\.index|(\.data)?-[\d?]{5}-of-\d{5})$")


def read_file(path: Path, signature: str | None, options: ImportOptions) -> Model:
    container = container_of(path, b"" if path.is_dir() else bytes(read_bytes(path, mapped=True)[:HEAD_BYTES]))
    if container is None:
        raise InvalidModelError(f"{path} {what_it_is(path, read_head(path), 'a TensorFlow')}")
    if container == "folder":
        inner = next(path / name for name in (*SAVED_MODEL_FILES, "checkpoint") if (path / name).is_file())
        return read_file(inner, signature, options)
    if container == "checkpoint":
        return read_file(_meta_file_of(path), signature, options)
    if container in ("keras", "hdf5"):
        refuse_signature(signature, path.name)
        return read_keras_file(path, container, options)
    message, contents = parse_file(path, container, mapped=options.mmap)
    if container == "graph":
        refuse_signature(signature, path.name)
        return Model(
            graph=message, title=path.name, contents=contents, stacks=recorded_stacks(lambda: message.debug_info)
        )
    if container == "meta_graph":
        model = from_meta_graph(message, path.name, signature)
        meta, prefix = message, _prefix_of(path)
    else:
        title = path.absolute().parent.name or path.name
        meta, prefix = _serving_graph(message.meta_graphs, title), path.parent / "variables" / "variables"
        model = from_meta_graph(meta, title, signature)
        if model.signature is None and meta.HasField("object_graph_def"):
            raise UsageError(
                f"{title} was saved without signatures, so its graph computes nothing. Load it with "
                "tf.saved_model.load, and pass one of its functions to from_tensorflow or save it with signatures="
            )
        model.stacks = saved_stacks(path.parent / "debug" / "saved_model_debug_info.pb")
    model.contents = contents
    model.variables = saved_variables(model, meta, Checkpoint(prefix, mapped=options.mmap))
    return model


def _serving_graph(meta_graphs: Sequence[Proto], title: str) -> Proto:
    """The graph tagged for serving, rather than for training or for an accelerator."""
    if not meta_graphs:
        raise InvalidModelError(f"{title} is damaged or cut off: it holds no graph")
    return min(meta_graphs, key=lambda meta: ("serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)))


def _prefix_of(meta_file: Path) -> Path:
    """The checkpoint of the same name; if there is none, the folder's latest."""
    prefix, listing = meta_file.with_suffix(""), meta_file.with_name("checkpoint")
    found = old_format_files(prefix) is not None or Path(f"{prefix}.index").is_file()
    return prefix if found or not listing.is_file() else _latest(listing)


def _meta_file_of(checkpoint: Path) -> Path:
    prefix = _latest(checkpoint) if checkpoint.name == "checkpoint" else _without_shard(checkpoint)
    for candidate in (Path(f"{prefix}.meta"), checkpoint.with_suffix(".meta")):
        if candidate.is_file():
            return candidate
    raise InvalidModelError(
        f"{checkpoint} is a checkpoint: weights without a graph, since there is no {prefix.name}.meta beside it. "
        "Give the SavedModel's folder, or load the weights into the model and export that"
    )


def _latest(listing: Path) -> Path:
    """Only the base name counts: the listing holds a path of the machine that wrote it."""
    found = _LATEST_CHECKPOINT.search(read_bytes(listing, mapped=False))
    if found is None:
        raise InvalidModelError(f"{listing} is damaged: it names no checkpoint")
    written = bytes(found[1]).decode("unicode_escape", "replace").encode("latin-1", "replace").decode(errors="replace")
    return _without_shard(listing.parent / re.split(r"[/\\]", written)[-1])


def _without_shard(path: Path) -> Path:
    """The prefix that the files of a checkpoint share."""
    return path.parent / _SHARD.sub("", path.name)
