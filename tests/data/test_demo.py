"""The generated sets, cut to a few images."""

import numpy as np
import pytest

import jaxnet
from jaxnet.checking.inspection import check_data
from jaxnet.data import demo
from jaxnet.formats.datafile import read_data


@pytest.fixture(autouse=True)
def few_images(monkeypatch):
    monkeypatch.setattr(demo, "_SPLITS", {"train": 20, "valid": 2})
    for task in demo.COUNTS:
        monkeypatch.setitem(demo.COUNTS, task, 20)


@pytest.mark.parametrize("cfg", ["yolo", "classes", "tags", "masks", "super", "captcha", "autoencoder"])
def test_each_shipped_cfg_gets_a_set_without_a_fault(cfg, tmp_path):
    spec = jaxnet.read_cfg(f"{cfg}.cfg")
    checked = check_data(spec, read_data(jaxnet.write_demo_set(spec, tmp_path)))
    assert not checked.faults
    assert {split: counts.images for split, counts in checked.counts.items()} == {"train": 20, "valid": 2}


def test_the_set_is_the_same_each_time(tmp_path):
    first, second = (demo.write_demo(tmp_path / name).parent / "train/0003.jpg" for name in "ab")
    np.testing.assert_array_equal(jaxnet.read_image(first), jaxnet.read_image(second))


def test_a_net_that_no_set_fits_is_told_so(tmp_path):
    with pytest.raises(jaxnet.JaxnetError, match="no demo set fits"):
        jaxnet.write_demo_set(jaxnet.read_cfg("cifar.cfg"), tmp_path)
