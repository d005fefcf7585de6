"""How a net is trained. Each module here but `base` is the recipe that `recipe=NAME` in `[net]` names."""
