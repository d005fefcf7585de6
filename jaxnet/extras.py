"""Libraries that come only with an extra."""

from importlib import import_module
from importlib.metadata import distribution
from json import loads
from typing import Any

from jaxnet.errors import JaxnetError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise JaxnetError(f"{purpose} needs an extra; run {_install_command(extra)}") from None


def _install_command(extra: str) -> str:
    """From where this copy came, since the jaxnet on PyPI is another project."""
    origin = loads(distribution("jaxnet").read_text("direct_url.json") or "{}")
    if not origin or "dir_info" in origin:
        return f'pip install ".[{extra}]" in the clone'
    return f'pip install "jaxnet[{extra}] @ {"git+" * ("vcs_info" in origin)}{origin["url"]}"'
