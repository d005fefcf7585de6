from jaxnet.runtime import compiler


def test_this_version_of_xla_knows_every_option():
    """A user's run goes on without one that XLA has dropped, but more slowly."""
    assert compiler.compiler_options() == compiler._CPU_OPTIONS
