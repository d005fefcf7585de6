"""The commands: flags, printing and exit codes. They call only public names, and `compat` for Darknet's.

Both packages import a name on its first use. Annotations that name their classes are therefore quoted, so
that `--help` does not import JAX.
"""
