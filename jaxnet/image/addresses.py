"""The address of a stream: the form that FFmpeg gets, and the form that may be printed and stored."""

import os
import re
from pathlib import PurePosixPath
from urllib.parse import quote

HIDDEN = "***"

# A typed password may hold any of `@/?#`. So the login ends at the first `@` that a host follows, unless a
# later one stands before an IP number.
_ADDRESS = re.compile(
    r"(?P<scheme>[a-z][\w+.-]*://)(?:(?P<login>.*?)@)??"
    r"(?P<host>(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?)(?!.*@\d+\.\d+\.\d+\.\d+)(?P<rest>[/?].*|)",
    re.IGNORECASE | re.DOTALL,
)
_LOGIN_WITHOUT_SCHEME = re.compile(r"[^/\\]{2,}:.*@[\w-]+\.[\w.-]+(?::\d+)?(?:[/?].*)?", re.DOTALL)

# Cameras put passwords and tokens anywhere in a path or a query, with a name or with none. So a part is
# shown only if it is known to be harmless: it is made of these words and of short numbers.
_HARMLESS_WORDS = (
    "action amp api av axis bin cam camera cgi ch channel channels feed flv fps h hevc high hls id index "
    "jpeg jpg live low m3u8 main master media mjpeg mjpg mp onvif playlist preview profile realmonitor sdp "
    "snapshot stream streaming sub subtype track ts unicast video videos videostream"
)
_NAME_OF_A_FILE = re.compile(r"[\w%. -]+\.(avi|jpe?g|mkv|mov|mp4|png|webm)", re.IGNORECASE)
_PART = re.compile(r"[^/?&;]+")


def is_address(source: str) -> bool:
    """Whether it is meant as an address, even one that is mistyped."""
    looks_so = "://" in source or _LOGIN_WITHOUT_SCHEME.fullmatch(source) is not None
    return looks_so and not os.path.exists(source)


def shown_name(source: str) -> str:
    """The source without anything that may be a credential. A path stays as it is."""
    if not is_address(source):
        return source
    address = _ADDRESS.fullmatch(source)
    if not address:
        return HIDDEN
    if "@" in address["rest"]:  # then even the host may be a piece of the password
        return address["scheme"] + HIDDEN
    path, mark, query = address["rest"].partition("?")
    folder, slash, name = path.rpartition("/")
    if not _NAME_OF_A_FILE.fullmatch(name) or "=" in folder:
        name = _hide_parts(name)
    return "".join(
        [address["scheme"], address["host"], _hide_parts(folder), slash, name, mark, _hide_parts(query)]
    )


def _hide_parts(text: str) -> str:
    return _PART.sub(lambda part: part[0] if _is_harmless(part[0]) else HIDDEN, text)


def _is_harmless(part: str) -> bool:
    words = re.findall(r"m3u8|[a-z]+|[0-9]+|[^_.=-]", part.lower())
    return all(word in _HARMLESS_WORDS.split() or (word.isdecimal() and len(word) <= 3) for word in words)


def path_of(address: str) -> PurePosixPath:
    """What stands between the host and any query."""
    parts = _ADDRESS.fullmatch(address)
    return PurePosixPath(parts["rest"].partition("?")[0] if parts else "")


def output_stem(source: str) -> str:
    """A name for the files that are made of a video, a stream or a camera."""
    if not is_address(source):
        return f"camera-{source}" if source.isdecimal() else PurePosixPath(source.replace(os.sep, "/")).stem
    stem = path_of(shown_name(source)).stem
    return stem if stem and HIDDEN not in stem else "stream"


def with_quoted_login(address: str) -> str:
    """Percent-encodes what a parser of addresses would stumble over. What is encoded already stays so."""
    parts = _ADDRESS.fullmatch(address)
    if not parts or not parts["login"]:
        return address
    login = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", parts["login"])
    return f"{parts['scheme']}{quote(os.fsencode(login), safe=':%')}@{parts['host']}{parts['rest']}"
