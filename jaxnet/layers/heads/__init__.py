"""Layers that define a loss."""
