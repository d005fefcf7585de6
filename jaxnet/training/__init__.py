"""The compiled step and the one loop around it."""
