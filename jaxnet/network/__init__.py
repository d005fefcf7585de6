"""From cfg sections to a Flax network with weights."""
