"""Darknet's own command line, as a thin layer over the library."""
