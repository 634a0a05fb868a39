"""Telling what a folder holds by the names of its files. No library is imported for it."""

import re
from collections import defaultdict
from pathlib import Path, PurePath

from span.boundary.named import read_settings
from span.errors import InvalidModelError

SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json")
# Optimum's names, with the longer first where one starts another. Its quantiser and optimiser add a suffix.
ROLE_OF_STEM = {
    "model": "model",
    "encoder_model": "encoder",
    "decoder_model_merged": "decoder_merged",
    "decoder_with_past_model": "decoder_with_past",
    "decoder_model": "decoder",
}
_OPTIMUM_FILE = re.compile(rf"({'|'.join(ROLE_OF_STEM)})(_\w+)?\.onnx")


def holds(folder: Path, *names: str) -> bool:
    return any((folder / name).is_file() for name in names)


def is_checkpoint(folder: Path) -> bool:
    return holds(folder, "config.json") and holds(folder, *SAFE_WEIGHTS, *PICKLED_WEIGHTS)


def is_export(folder: Path) -> bool:
    files = _onnx_files(folder)
    is_described = holds(folder, "config.json") and len(files) == 1
    return holds(folder, "genai_config.json") or is_described or any(_OPTIMUM_FILE.fullmatch(x.name) for x in files)


def parts_of(folder: Path) -> dict[str, Path]:
    """The ONNX files of an export, by their roles."""
    return _genai_parts(folder) if holds(folder, "genai_config.json") else _optimum_parts(folder)


def member(folder: Path, name: object, listing: str) -> Path:
    """A file that the file `listing` names. The hub's cache is made of links, so only the name is checked."""
    if not isinstance(name, str) or PurePath(name).anchor or ".." in PurePath(name).parts:
        raise InvalidModelError(f"{folder / listing} names {name!r}, which is not a file inside its folder")
    if not holds(folder, name):
        raise InvalidModelError(f"{folder / listing} names {name!r}, which is missing")
    return folder / name


def _onnx_files(folder: Path) -> list[Path]:
    """A repository that holds more than the export keeps it in a folder of its own."""
    return sorted(folder.glob("*.onnx")) or (sorted(folder.glob("onnx/*.onnx")) if holds(folder, "config.json") else [])


def _genai_parts(folder: Path) -> dict[str, Path]:
    model = read_settings(folder / "genai_config.json").get("model")
    sections = model.items() if isinstance(model, dict) else ()
    names = {role: part["filename"] for role, part in sections if isinstance(part, dict) and part.get("filename")}
    if not names:
        raise InvalidModelError(f"{folder / 'genai_config.json'} names no model file; give the path of one")
    return {role: member(folder, name, "genai_config.json") for role, name in names.items()}


def _optimum_parts(folder: Path) -> dict[str, Path]:
    """Beside its variants, the plain file is the one that Optimum itself opens."""
    files = _onnx_files(folder)
    plain, variants = {}, defaultdict(list)
    for path in files:
        if match := _OPTIMUM_FILE.fullmatch(path.name):
            variants[ROLE_OF_STEM[match[1]]].append(path)
            if not match[2]:
                plain[ROLE_OF_STEM[match[1]]] = path
    if plain:
        return plain
    if several := next((paths for paths in variants.values() if paths[1:]), None):
        raise InvalidModelError(f"{folder} holds {', '.join(path.name for path in several)}; give the path of one")
    return {role: paths[0] for role, paths in variants.items()} or {"model": files[0]}
