"""The file that a runtime is given."""

import shutil
import tempfile
import weakref
from pathlib import Path

from span.boundary.format import Source
from span.errors import NotRunnableError
from span.support.bundles import choose_member, is_archive
from span.support.files import read_bytes


class ModelFile:
    """The user's own file. A model in memory, or a bundle's member, is written to one that lasts as long as this."""

    def __init__(self, source: Source) -> None:
        self.signature: str | None = source.options.get("signature")
        kind = source.format.name if source.format else "model"
        content = _content(source) if source.path is None else None
        if kind == "tflite":
            data = read_bytes(source.path, mapped=True) if source.path else memoryview(content or b"")
            if is_archive(data):
                member = choose_member(data, source.path.name if source.path else "the model", self.signature)
                content, self.signature = bytes(member.data), member.signature
        if content is None:
            assert source.path is not None
            self.path = source.path.absolute()
        else:
            self.path = Path(tempfile.mkdtemp(prefix="modelspan-")) / f"model.{kind}"
            weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)
            self.path.write_bytes(content)


def _content(source: Source) -> bytes:
    # The `tflite` package's models are views of their file's bytes.
    model = getattr(getattr(source.model, "_tab", None), "Bytes", source.model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise NotRunnableError(f"a runtime runs a file, and this is a live {type(model).__name__}; save it first")
    return bytes(model.SerializeToString())
