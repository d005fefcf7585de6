"""What is looked at before a training spends hours."""
