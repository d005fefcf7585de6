"""What the command needs to show a training's progress."""

from jaxnet.fitting import LiveView as LiveView
from jaxnet.fitting import ProgressLine as ProgressLine
from jaxnet.fitting import in_notebook as in_notebook
from jaxnet.fitting import sample_unit as sample_unit
