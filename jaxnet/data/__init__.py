"""Training samples: where they come from, their order, and their augmentation."""
