"""Darknet's files: bytes to values and back."""
