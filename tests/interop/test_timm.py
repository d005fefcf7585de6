"""timm's classifiers as the shipped cfgs."""

import shutil
import urllib.request

import numpy as np
import pytest

import jaxnet
from jaxnet.interop.timm import convert_timm
from tests.support import ROOT

# Every 125th logit that timm 1.0.32 gives in PyTorch for the image of the test.
RECORDED = {
    "resnet18.a1_in1k": [-8.6128, -8.9846, -9.5037, -8.458, -8.7607, -8.0319, -8.9541, -8.9166],
    "mobilenetv2_100.ra_in1k": [-0.2003, 0.1363, -0.3566, 0.0215, 0.1785, -0.3317, 0.2031, -0.0145],
}


def download(model, path):
    address = f"https://huggingface.co/timm/{model}/resolve/main/model.safetensors"
    try:
        with urllib.request.urlopen(address, timeout=60) as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)
    except OSError as error:
        pytest.skip(f"needs timm/{model} from the model hub, which answered: {error}")
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cfg", "model"), [("resnet18.cfg", "resnet18.a1_in1k"), ("mobilenetv2.cfg", "mobilenetv2_100.ra_in1k")]
)
def test_the_logits_are_timms(cfg, model, tmp_path):
    convert_timm(
        download(model, tmp_path / "model.safetensors"), ROOT / "cfgs" / cfg, tmp_path / "net.weights"
    )
    images = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
    *_, logits, _ = jaxnet.load(cfg, tmp_path / "net.weights").layer_outputs(images)
    np.testing.assert_allclose(logits.ravel()[::125], RECORDED[model], rtol=0, atol=1e-3)
