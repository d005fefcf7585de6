"""The advice for a card that JAX does not use."""

from types import SimpleNamespace

import jax
import pytest

import jaxnet
from jaxnet.runtime import devices


@pytest.mark.parametrize(
    ("plugins", "advice"),
    [([], r'pip install "jax\[cuda13\]"'), (["xla_cuda13"], "xla_cuda13 did not start")],
)
def test_only_a_missing_plugin_is_to_be_installed(monkeypatch, plugins, advice):
    monkeypatch.setattr(
        devices, "entry_points", lambda group: [SimpleNamespace(name=name) for name in plugins]
    )
    monkeypatch.setattr(devices.os.path, "exists", lambda path: path == "/dev/nvidiactl")
    monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_platforms": None})
    with pytest.warns(jaxnet.JaxnetWarning, match=advice) as caught:
        devices.warn_of_unused_card()
    assert ("pip install" in str(caught[0].message)) == (not plugins)
