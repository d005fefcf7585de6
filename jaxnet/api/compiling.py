"""What a command needs to know of a training's compiler. Every command asks, so it imports no JAX."""

from jaxnet.training.background import is_compiling as is_compiling
from jaxnet.training.background import showing_notices as showing_notices
