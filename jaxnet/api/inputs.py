"""Finding the files that a command was given, and those that it was not."""

from pathlib import Path

from jaxnet.errors import StrPath
from jaxnet.formats.cfg import find_cfg
from jaxnet.formats.datafile import DataFile as DataFile
from jaxnet.formats.datafile import read_data as read_data


def data_beside(cfg: StrPath) -> Path | None:
    """The `.data` file of the cfg's name in the cfg's folder, if there is one."""
    data = find_cfg(cfg).with_suffix(".data")
    return data if data.is_file() else None
