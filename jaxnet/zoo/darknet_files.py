"""The cfg and weights of a pretrained model. A file of another kind is converted once, into the cache."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxnet.errors import warn
from jaxnet.formats.cfg import SHIPPED_CFGS
from jaxnet.formats.files import DRAFTS, writing
from jaxnet.formats.onnx_metadata import is_export
from jaxnet.interop.onnx_model import only_runs
from jaxnet.interop.timm import convert_timm
from jaxnet.interop.yolox.importing import import_model
from jaxnet.release import VERSION
from jaxnet.zoo.catalog import ZooModel
from jaxnet.zoo.download import fetch, locked_folder, sha256_of

_log = logging.getLogger("jaxnet")

_CONVERSION_VERSION = 2  # raise it when a conversion gives other files than before
_CHECKSUMS = "checksums.txt"


def files_of_zoo_model(model: ZooModel) -> tuple[Path, Path]:
    """Returns the cfg and the weights, after downloading and converting what is not in the cache."""
    file = fetch(model)
    if model.cfg is None:
        return _import_once(file, model.name, [file])
    cfg = SHIPPED_CFGS / model.cfg
    if file.suffix == ".weights":
        return cfg, file
    return cfg, _convert_timm_once(file, cfg)


def files_of_onnx(onnx: Path) -> tuple[Path, Path]:
    """Returns the cfg and the weights of a YOLOX file, which is imported unless its content was before."""
    if is_export(onnx):
        raise only_runs(onnx)
    # An exporter may keep the tensors in a second file.
    tensor_files = [Path(f"{onnx}{ending}") for ending in (".data", "_data")]
    return _import_once(onnx, "yolox", [onnx, *filter(os.path.isfile, tensor_files)])


def _import_once(onnx: Path, stem: str, sources: Sequence[Path]) -> tuple[Path, Path]:
    def convert(folder: Path) -> None:
        import_model(onnx, folder / stem)

    cfg, weights = _convert_once(sources, [f"{stem}.cfg", f"{stem}.weights"], convert)
    return cfg, weights


def _convert_timm_once(safetensors: Path, cfg: Path) -> Path:
    name = f"{cfg.stem}.weights"

    def convert(folder: Path) -> None:
        convert_timm(safetensors, cfg, folder / name)

    (weights,) = _convert_once([safetensors, cfg], [name], convert)
    return weights


def _convert_once(
    sources: Sequence[Path], names: Sequence[str], convert: Callable[[Path], None]
) -> list[Path]:
    """Returns the converted files in the cache, and makes them if they are missing or damaged.

    Args:
        sources: The files on whose content the result depends.
        names: Of the files that `convert` writes into the folder that it is given.
    """
    identity = [VERSION, *names, *map(sha256_of, sources)]
    key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    with locked_folder("converted", f"v{_CONVERSION_VERSION}-{key}") as folder, writing(folder):
        files = [folder / name for name in names]
        checksums = folder / _CHECKSUMS
        if checksums.exists():
            if checksums.read_bytes() == _checksum_lines(files):
                return files
            warn("the converted model in this folder is damaged, so it is made again", folder)
        _log.info("Converting %s to Darknet's format; the result is cached", sources[0].name)
        prefix, suffix = DRAFTS.split("*")
        with tempfile.TemporaryDirectory(suffix, prefix, folder) as drafts:
            convert(Path(drafts))
            Path(drafts, _CHECKSUMS).write_bytes(_checksum_lines([Path(drafts, name) for name in names]))
            for name in (*names, _CHECKSUMS):
                Path(drafts, name).replace(folder / name)
        return files


def _checksum_lines(files: Sequence[Path]) -> bytes:
    """In the format of `sha256sum`."""
    return "".join(f"{sha256_of(file)}  {file.name}\n" for file in files).encode()
