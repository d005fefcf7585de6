"""One class for each kind of cfg section. Importing a family registers its kinds."""

from jaxnet.layers import conv, merge, noise, pool, reshape  # noqa: F401
from jaxnet.layers.heads import softmax, yolo  # noqa: F401
