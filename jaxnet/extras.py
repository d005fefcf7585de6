"""Importing the libraries that come only with an extra, such as `jaxnet[onnx]`, and modules by name."""

import json
import pkgutil
from importlib import import_module
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

from jaxnet.errors import JaxnetError


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports `module`, or says how to install the extra that `purpose` needs."""
    try:
        return import_module(module)
    except ImportError:
        raise JaxnetError(f"{purpose} needs an extra; run {_install_command(extra)}") from None


def _install_command(extra: str) -> str:
    """The pip command that installs from where this copy came. The jaxnet on PyPI is another project."""
    try:
        origin = json.loads(distribution("jaxnet").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:  # a checkout that was never installed
        origin = {}
    if not origin or "dir_info" in origin:
        return f'pip install ".[{extra}]" in the clone'
    url = origin["url"]
    if "vcs_info" in origin:
        url = f"git+{url}"
    return f'pip install "jaxnet[{extra}] @ {url}"'


def module_names(package: str) -> list[str]:
    """The modules and packages in a package, which are not imported for this."""
    return sorted(module.name for module in pkgutil.iter_modules(import_module(package).__path__))


def subclasses_in(module: str, base: type) -> list[Any]:
    """Imports the module, and returns the subclasses of `base` that it defines, in order. Raises if none."""
    classes = [value for value in vars(import_module(module)).values() if isinstance(value, type)]
    subclasses = [cls for cls in classes if issubclass(cls, base) and cls.__module__ == module]
    if not subclasses:
        raise JaxnetError(
            f"{module} defines no subclass of {base.__name__}; add one, or move the module away"
        )
    return subclasses
