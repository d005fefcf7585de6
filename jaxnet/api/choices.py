"""The values that options may take. `--help` reads them, so nothing here may import JAX."""

from jaxnet import choices
from jaxnet.formats import cfg, label_sets
from jaxnet.runtime import precision

AUGMENT_ON = choices.AUGMENT_ON
DIALECTS = cfg.DIALECTS
DEFAULT_DIALECT = cfg.ALEXEYAB
LABEL_FORMATS = tuple(label_sets.LAYOUTS)
PRECISIONS = precision.PRECISIONS
SHUFFLE_MODES = choices.SHUFFLE_MODES
