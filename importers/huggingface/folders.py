"""A folder with its tokenizer and processor, and one that Optimum or onnxruntime-genai exported."""

import contextlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from importers.huggingface.layout import holds, parts_of
from span.boundary.named import NamedModel
from span.errors import InvalidModelError, SpanError, UsageError
from span.support.extras import require
from span.support.quoting import printable

NEEDS_TRUST = "To allow that, pass trust=True or --trust"
_VOCABULARIES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
)
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
# Whether the hub is offline is one setting for the whole process.
HUB_SETTINGS = threading.RLock()


class Folder(NamedModel):
    folder: Path

    def __init__(self, name: Path, folder: Path, *, trust: bool) -> None:
        super().__init__(name, folder)
        self._trust = trust
        self._loaded: dict[str, Any] = {}

    def has(self, what: str) -> bool:
        # With no such file, transformers would make an empty tokenizer from the configuration.
        return holds(self.folder, *(_VOCABULARIES if what == "tokenizer" else _PROCESSORS))

    def tokenizer(self) -> Any:
        return self._auto("tokenizer", "AutoTokenizer") if self.has("tokenizer") else super().tokenizer()

    def processor(self) -> Any:
        return self._auto("processor", "AutoProcessor") if self.has("processor") else super().processor()

    def _auto(self, what: str, class_name: str) -> Any:
        if what not in self._loaded:
            with self._loading(what) as transformers:
                self._loaded[what] = self._from_folder(getattr(transformers, class_name))
        return self._loaded[what]

    def _from_folder(self, class_: Any, **options: Any) -> Any:
        return class_.from_pretrained(self.folder, local_files_only=True, trust_remote_code=self._trust, **options)

    @contextlib.contextmanager
    def _loading(self, what: str) -> Iterator[Any]:
        """Gives transformers, offline: a configuration can name other repositories, such as a backbone's."""
        transformers = require("transformers", f"Reading the {what} of {self.title}")
        try:
            with _offline(), _without_progress_bars(transformers):
                yield transformers
        except (SpanError, MemoryError):
            raise
        except Exception as error:  # transformers reports a folder that it cannot read with errors of every class
            if "trust_remote_code" in str(error) and not self._trust:
                raise InvalidModelError(f"the {what} of {self.title} is Python of its own. {NEEDS_TRUST}") from None
            cause = printable(" ".join(str(error).strip().split("\n")[:2]))
            raise InvalidModelError(f"transformers cannot load the {what} of {self.title}: {cause}") from error


class Export(Folder):
    def __init__(self, name: Path, folder: Path, *, trust: bool) -> None:
        is_inner = folder.name == "onnx" and not holds(folder, "config.json") and holds(folder.parent, "config.json")
        super().__init__(name, folder.parent if is_inner else folder, trust=trust)
        self.parts = parts_of(folder)

    @property
    def model(self) -> Path:
        first, *others = self.parts.values()
        if others:
            listed = "".join(f"\n  {printable(str(path))}" for path in self.parts.values())
            raise UsageError(f"{self.title} is a model in several files; give the path of one of them:{listed}")
        return first


class _Neighbours(Folder):
    """What lies beside one file. If that is one variant of a decoder, the encoder of that variant goes with it."""

    def __init__(self, path: Path, folder: Path, *, trust: bool) -> None:
        super().__init__(path, folder, trust=trust)
        variant = re.sub("^decoder(_with_past)?_model(_merged)?", "encoder_model", path.name)
        encoders = [path.with_name(name) for name in (variant, "encoder_model.onnx") if name != path.name]
        self.parts = {"encoder": found[0]} if (found := list(filter(Path.is_file, encoders))) else {}

    @property
    def model(self) -> Path:
        return self.name


def beside(path: Path, *, trust: bool) -> Folder:
    folder = path if path.is_dir() else path.absolute().parent
    is_inner = folder.name == "onnx" and not holds(folder, "config.json")
    return _Neighbours(path, folder.parent if is_inner else folder, trust=trust)


@contextlib.contextmanager
def _offline() -> Iterator[None]:
    constants: Any = require("huggingface_hub.constants", "Reading a Hugging Face folder")
    with HUB_SETTINGS:
        before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
        try:
            yield
        finally:
            constants.HF_HUB_OFFLINE = before


@contextlib.contextmanager
def _without_progress_bars(transformers: Any) -> Iterator[None]:
    logging = transformers.utils.logging
    were_shown = logging.is_progress_bar_enabled()
    if were_shown:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            logging.enable_progress_bar()
