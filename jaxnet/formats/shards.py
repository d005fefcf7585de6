"""WebDataset-style tar files, and the index beside each that says where its members lie."""

import io
import itertools
import json
import math
import tarfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats import limits
from jaxnet.formats.files import atomic_write, read_bytes, reading, unused_path
from jaxnet.formats.outputs import OutputKind

VERSION = 1  # of the index
_BLOCK = 512  # bytes, the unit of a tar file
_COPY_AGAIN = "copy or pack it again"
_INDEX = OutputKind.starting_with("a shard's index", rb'\{"version": \d+, "size"')


class Member(NamedTuple):
    """A file inside a shard, and where its bytes lie. `crc` is known only from an index."""

    name: str
    offset: int
    size: int
    crc: int | None = None


def index_path(shard: Path) -> Path:
    return shard.with_name(f"{shard.name}.index")


def write_shard(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """Writes a tar file of `(name, content)` pairs, and its index."""
    with atomic_write(path) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for name, content in files:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    index_shard(path)


def holds_exactly(shard: Path, files: Iterable[tuple[str, bytes]]) -> bool:
    """Whether it is a sound tar file of these `(name, content)` pairs, and no others."""
    try:
        members = _scan_headers(shard)
    except JaxnetError:
        return False
    stored = ((member.name, read_member(shard, member)) for member in members)
    return all(left == right for left, right in itertools.zip_longest(stored, files))


def index_shard(shard: StrPath) -> Path:
    """Writes the index of a tar shard anew, and returns its path.

    A file of the index's name that is damaged past knowing, or is something else, is moved aside.
    """
    shard = Path(shard)
    members = [member._replace(crc=zlib.crc32(read_member(shard, member))) for member in _scan_headers(shard)]
    index = {"version": VERSION, "size": shard.stat().st_size, "members": members}
    path = index_path(shard)
    aside = None
    if path.exists() and not (path.is_file() and _INDEX.recognizes(path)):
        aside = unused_path(path.parent, path.name, ".earlier")
    with atomic_write(path, earlier=aside) as file:
        file.write(json.dumps(index).encode())
    return path


def list_members(shard: Path) -> list[Member]:
    """Lists a shard's files from its index if that fits, and otherwise from the shard, which is slower."""
    index = index_path(shard)
    if not index.exists():
        return _scan_headers(shard)
    with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
        content = json.loads(read_bytes(index, "index", limits.BULK_BYTES))
        if content["version"] == VERSION and content["size"] == shard.stat().st_size:
            return [
                Member(str(name), abs(int(offset)), abs(int(size)), int(crc))
                for name, offset, size, crc in content["members"]
            ]
    members = _scan_headers(shard)  # a damaged shard raises here, and then its index is not to blame
    warn(f"does not fit its shard, and is not used; rebuild it with `jaxnet index {shard}`", index)
    return members


def read_member(shard: Path, member: Member) -> bytes:
    """Returns the member's bytes, after checking their length and any checksum."""
    limits.BULK_BYTES.enforce(member.size, f"its member {member.name}", shard)
    with reading(shard, "shard") as file:
        shard_size = file.seek(0, io.SEEK_END)  # a damaged index may point far past the end
        file.seek(min(member.offset, shard_size))
        content = file.read(min(member.size, shard_size))
    if len(content) != member.size or member.crc not in (None, zlib.crc32(content)):
        cure = f"{_COPY_AGAIN}, or run `jaxnet index` on it if you changed it on purpose"
        raise JaxnetError(f"the shard is damaged in {member.name}; {cure}", shard, kind="damaged member")
    return content


def _scan_headers(shard: Path) -> list[Member]:
    """Lists a shard's files by reading each of its tar headers."""
    with (
        reading(shard, "shard") as file,
        suppress(tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError),
        tarfile.open(fileobj=file, mode="r:") as tar,
    ):
        headers = tar.getmembers()
        # tarfile takes a cut or a bad header for the end. At the true end, a block of zeros follows.
        file.seek(_end_of_data(headers[-1]) if headers else 0)
        if file.read(_BLOCK) == bytes(_BLOCK):
            return [Member(item.name, item.offset_data, item.size) for item in headers if item.isfile()]
    message = f"the shard is cut short, damaged or compressed; {_COPY_AGAIN}, as a plain .tar"
    raise JaxnetError(message, shard, kind="damaged shard")


def _end_of_data(header: tarfile.TarInfo) -> int:
    """The offset just past a member, whose data is padded to whole blocks."""
    size = header.size if header.isfile() else 0
    return header.offset_data + math.ceil(size / _BLOCK) * _BLOCK
