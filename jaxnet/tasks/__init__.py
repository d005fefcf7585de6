"""A task adds data and a score to the loss that the cfg defines."""
