"""Heavy operations, each in its plain XLA form and in a form tuned for CPUs."""
