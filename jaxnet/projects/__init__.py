"""From a labelled folder to a project that is ready to train."""
