"""How the commands share a card's memory, and what they say when it runs out."""

import os
import sys

import jax.numpy as jnp
import pytest
from jax.errors import JaxRuntimeError

from jaxnet.cli import main as cli

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train fish", None),
        ("detector train obj.data my.cfg", None),
        ("-i 0 classifier train obj.data my.cfg", None),
        ("detect --model fish train", "false"),
        ("detector map obj.data my.cfg my.weights", "false"),
    ],
)
def test_only_a_training_takes_the_card_at_once(monkeypatch, command, expected):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cli, "_run", lambda argv: 0)
    monkeypatch.setattr(os, "_exit", lambda code: None)  # which it calls while another test's step compiles
    cli.main(command.split())
    assert PREALLOCATE not in os.environ, "the process is the caller's"

    monkeypatch.setattr(sys, "argv", ["jaxnet", *command.split()])
    cli.main()
    assert os.environ.get(PREALLOCATE) == expected

    os.environ[PREALLOCATE] = "true"
    cli.main()
    assert os.environ[PREALLOCATE] == "true"


@pytest.mark.parametrize(
    "message",
    [
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 2147483648 bytes.",
        "FAILED_PRECONDITION: DNN library initialization failed. Look at the errors above for more details.",
        "INTERNAL: failed to create a stream: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    ],
)
def test_a_full_card_gets_a_cure_for_cards(monkeypatch, capsys, message):
    def fail(argv):
        raise JaxRuntimeError(message)

    monkeypatch.setattr(cli, "_run", fail)
    assert cli.main(["detect"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "XLA_CLIENT_MEM_FRACTION" in line
    assert "--cache-mb" not in line


def test_a_full_host_does_not(monkeypatch, capsys):
    monkeypatch.setattr(cli, "_run", lambda argv: jnp.zeros((2**25, 2**25)).block_until_ready())
    assert cli.main(["detect"]) == 1
    assert "the machine is out of memory" in capsys.readouterr().err
