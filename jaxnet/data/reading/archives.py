"""A set in a zip. It is unpacked only while its labels are read; its images are then read from the zip."""

import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from jaxnet.data.dataset import Dataset, Images, file_stamp
from jaxnet.errors import JaxnetError, warn
from jaxnet.formats import limits
from jaxnet.formats.files import writing

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError)
_UNPACK_IT = "unpack it yourself, and give the folder"
_IS_ENCRYPTED = 0x1
# A zip may unpack to this many times its own size, or else to this many bytes. Images hardly shrink.
_MOST_GROWTH = 100
_ALWAYS_ALLOWED_BYTES = 2**28


@dataclass(frozen=True)
class ZippedImages(Images):
    """Images that are members of a zip."""

    path: Path
    archive: zipfile.ZipFile
    members: Sequence[zipfile.ZipInfo]

    def __len__(self) -> int:
        return len(self.members)

    def name(self, index: int) -> str:
        return str(self.path.joinpath(*_parts(self.members[index])))

    def read(self, index: int) -> bytes:
        member = self.members[index]
        with _reading(self.path), self.archive.open(member) as content:
            return content.read(member.file_size)

    def stamp(self, index: int) -> str:
        return f"{file_stamp(self.path)} {self.members[index].filename}"


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, Callable[[Dataset], Dataset]]]:
    """Yields a temporary folder with the zip's files, and a function that makes its images outlast it."""
    with _reading(path):
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # it closes with its last image
    members = _safe_members(archive, path)
    with tempfile.TemporaryDirectory(prefix="jaxnet-") as temporary:
        folder = Path(temporary, path.name)
        files = {str(folder.joinpath(*_parts(member))): member for member in members}
        _require_room(members, path, temporary)
        folder.mkdir()
        for member in members:
            _unpack(archive, member, folder, path)

        def in_archive(dataset: Dataset) -> Dataset:
            images = dataset.image_names
            if outside := next((image for image in images if image not in files), None):
                raise JaxnetError(f"names {outside}, which is no image of its own; {_UNPACK_IT}", path)
            zipped = ZippedImages(path, archive, [files[image] for image in images])
            return replace(dataset, images=zipped)

        try:
            yield folder, in_archive
        except JaxnetError as error:
            for each in {error, *error.faults}:
                each.args = (str(each).replace(str(folder), str(path)),)
                each.file = each.file and os.fspath(each.file).replace(str(folder), str(path))
            raise


def _safe_members(archive: zipfile.ZipFile, path: Path) -> list[zipfile.ZipInfo]:
    """The zip's plain files. Raises if any would lie outside its folder, or cannot be read within bounds."""
    limits.ZIP_FILES.enforce(len(archive.infolist()), "the zip", path)
    members = []
    for member in archive.infolist():
        parts = _parts(member)
        if PureWindowsPath(member.filename).anchor or ".." in parts or any(map(os.path.isabs, parts)):
            raise JaxnetError(f"its member {member.filename} leads out of its folder; export it again", path)
        if stat.S_ISLNK(member.external_attr >> 16):
            warn(f"its member {member.filename} is a link, and is left out", path, kind="link in a zip")
        elif parts and not member.filename.endswith(("/", "\\")):
            members.append(member)
    for member in members:
        # Only these two are unpacked in pieces, and end at the size that the zip states.
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & _IS_ENCRYPTED or not is_plain:
            raise JaxnetError(f"is encrypted, or compressed otherwise than by deflate; {_UNPACK_IT}", path)
        limits.BULK_BYTES.enforce(member.file_size, f"its member {member.filename}", path)
    return members


def _parts(member: zipfile.ZipInfo) -> tuple[str, ...]:
    """Some programs for Windows write backslashes."""
    return PureWindowsPath(member.filename).parts


def _require_room(members: Sequence[zipfile.ZipInfo], path: Path, temporary: str) -> None:
    size = sum(member.file_size for member in members)
    in_proportion = max(_MOST_GROWTH * path.stat().st_size, _ALWAYS_ALLOWED_BYTES)
    limit = limits.ZIP_BYTES._replace(most=min(limits.ZIP_BYTES.most, in_proportion))
    limit.enforce(size, "once unpacked, the zip", path)
    if size > shutil.disk_usage(temporary).free:
        cause = f"unpacks to {size:,} bytes, for which {os.path.dirname(temporary)} has no room"
        raise JaxnetError(f"{cause}; {_UNPACK_IT}", path)


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path, path: Path) -> None:
    """A member that holds more than it states is cut there, and fails its checksum."""
    file = folder.joinpath(*_parts(member))
    if os.path.lexists(file):
        raise JaxnetError(f"holds {member.filename} twice; export it again", path)
    with _reading(path), archive.open(member) as content, writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as copy:
            shutil.copyfileobj(content, copy)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise JaxnetError(f"its members' names are not in UTF-8; {_UNPACK_IT}", path) from None
    except (*_DAMAGE, OSError) as error:
        raise JaxnetError(f"is no sound zip ({error}); download it again, or {_UNPACK_IT}", path) from None
