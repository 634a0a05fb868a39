"""MediaPipe's .task bundles: zip archives of TFLite models, of further bundles, and of whatever else a task needs.

A member that is stored without compression, as MediaPipe stores them, stays a view of the file.
"""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from span.errors import InvalidModelError, OptionError, UsageError
from span.support.quoting import printable

TFLITE_IDENTIFIER = b"TFL3"
# MediaPipe puts zeros first, so that the members are aligned.
_ARCHIVE = re.compile(rb"\0{0,4}PK\x03\x04")
_USUAL_MEMBER = re.compile(r"[^/]*\.(tflite|task)|TF_LITE_\w+")
_MOST_MEMBERS = 1000
_DEEPEST_NESTING = 4
# What all compressed members together may expand to.
_MOST_EXPANDED = 2**31
_MOST_EXPANDED_RATIO = 100
_UNREADABLE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, ValueError)


class Member(NamedTuple):
    """A model in a bundle, and what is left of the caller's `signature`, to choose among the model's own."""

    name: str
    data: memoryview
    signature: str | None


def is_archive(data: bytes | memoryview) -> bool:
    return _ARCHIVE.match(data[:8]) is not None and data[4:8] != TFLITE_IDENTIFIER


def is_bundle(path: Path, head: bytes) -> bool:
    """Keras and PyTorch write zip archives too, so the name of the file or of a member must tell."""
    if not is_archive(head):
        return False
    if path.suffix.lower() == ".task":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return any(map(_USUAL_MEMBER.fullmatch, archive.namelist()))
    except (OSError, *_UNREADABLE):
        # Another format may know what is wrong with it.
        return False


def choose_member(data: memoryview, title: str, signature: str | None) -> Member:
    """`signature` is MEMBER or MEMBER:SIGNATURE. A bundle of one model needs no MEMBER.

    A nested member is named `inner.task/model.tflite`, or by the end of that where no other has the same.
    """
    try:
        models = dict(_Reader(len(data)).models(data, "", 0))
        name, rest = _chosen(list(models), title, signature)
        return Member(name, models[name](), rest)
    except _UNREADABLE as error:
        raise InvalidModelError(f"{title} cannot be read as a MediaPipe bundle: {printable(str(error))}") from error


def _chosen(names: list[str], title: str, signature: str | None) -> tuple[str, str | None]:
    if not names:
        raise InvalidModelError(f"{title} is a zip archive that holds no TFLite model")
    member, _, inner = (signature or "").rpartition(":")
    for wanted, rest in ((signature, None), (member, inner)):
        found = [wanted] if wanted in names else [name for name in names if name.endswith(f"/{wanted}")]
        if wanted and len(found) == 1 and found[0]:
            return found[0], rest
    if len(names) == 1:
        return names[0], signature
    advice = "Choose one with --signature, or signature=:" + "".join(f"\n  {printable(name)}" for name in names)
    if signature is None:
        raise UsageError(f"{title} is a bundle of {len(names)} models. {advice}")
    raise OptionError(f"{title} has no single model named {signature!r}. {advice}", "signature")


class _Reader:
    """Keeps the limits, which hold for a bundle and those inside it together."""

    def __init__(self, size: int) -> None:
        self._members_left = _MOST_MEMBERS
        self._bytes_left = min(_MOST_EXPANDED, max(_MOST_EXPANDED_RATIO * size, 2**24))

    def models(self, data: memoryview, prefix: str, depth: int) -> Iterator[tuple[str, Callable[[], memoryview]]]:
        """Each model's name, and a function that reads it. They are told by their content."""
        archive = zipfile.ZipFile(_ViewFile(data))
        self._members_left -= len(archive.infolist())
        if self._members_left < 0 or depth > _DEEPEST_NESTING:
            raise ValueError(f"it has over {_MOST_MEMBERS} members, or bundles nested over {_DEEPEST_NESTING} deep")
        for entry in archive.infolist():
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{entry.filename!r} is encrypted, or compressed by another method than deflate")
            with archive.open(entry) as member:
                head = member.read(8)
            read = partial(self._contents, archive, entry, data)
            if head[4:8] == TFLITE_IDENTIFIER:
                yield prefix + entry.filename, read
            elif is_archive(head):
                yield from self.models(read(), f"{prefix}{entry.filename}/", depth + 1)

    def _contents(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, data: memoryview) -> memoryview:
        if entry.compress_type == zipfile.ZIP_STORED:
            # A local header has 30 bytes, the last four of which give the lengths of a name and of extra data.
            start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", data, entry.header_offset + 26))
            return data[start : start + entry.compress_size]
        self._bytes_left -= entry.file_size
        if self._bytes_left < 0:
            raise ValueError(f"{entry.filename!r} would expand to {entry.file_size} bytes; unpack it first")
        with archive.open(entry) as member:
            return memoryview(member.read(entry.file_size))


class _ViewFile(io.RawIOBase):
    """A file over a view. `io.BytesIO` would copy it."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, len(self._data))[whence] + offset, 0)
        return self._position

    def read(self, size: Any = -1) -> bytes:
        part = self._data[self._position : None if size is None or size < 0 else self._position + size]
        self._position += len(part)
        return bytes(part)
