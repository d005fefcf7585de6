"""Callbacks that send a training's curves to other programs: `TensorBoard()` and `MLflow()`.

Each module of this package but `base` holds one subclass of `Logger`, and its name is the one for `--log`.
"""

from typing import TYPE_CHECKING

from jaxnet.errors import JaxnetError, did_you_mean
from jaxnet.extras import module_names, subclasses_in

if TYPE_CHECKING:
    from jaxnet.loggers.base import Logger as Logger
    from jaxnet.loggers.mlflow import MLflow as MLflow
    from jaxnet.loggers.tensorboard import TensorBoard as TensorBoard


def names() -> list[str]:
    """The names that `named` and `--log` take. Nothing is imported for them."""
    return [name for name in module_names(__name__) if name != "base"]


def named(name: str) -> "Logger":
    """A new logger with its default settings. Raises if its extra is not installed."""
    if name.lower() not in names():
        cause = f"there is no logger {name!r}{did_you_mean(name, names())}"
        raise JaxnetError(f"{cause}; use one of {', '.join(names())}")
    return __getattr__(name)()


def __getattr__(name: str) -> type["Logger"]:
    """Imports a class on first use, from the module that has its name in lower case."""
    if name != "Logger" and name.lower() not in names():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jaxnet.loggers.base import Logger

    return Logger if name == "Logger" else subclasses_in(f"{__name__}.{name.lower()}", Logger)[-1]
