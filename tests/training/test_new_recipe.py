"""A recipe is one new file, as `docs/contributing.md` shows it."""

import re
from pathlib import Path

import pytest

import jaxnet
from jaxnet import recipes
from jaxnet.cli.main import main
from tests.support import ROOT
from tests.training.support import fit, history


@pytest.fixture(autouse=True)
def linear_recipe(add_module):
    page = (ROOT / "docs" / "contributing.md").read_text()
    add_module(recipes, "linear", re.search(r"```py\n(# jaxnet/recipes/linear.py.*?)```", page, re.DOTALL)[1])


@pytest.mark.filterwarnings("ignore:.*no effect with recipe=linear")
def test_a_cfg_names_it_and_gives_its_key(project):
    overrides = {"recipe": "linear", "final_rate": 0.5, "learning_rate": 0.001, "max_batches": 2}
    fit(jaxnet.load("net.cfg", "net.weights", overrides=overrides))
    assert [float(row["learning_rate"]) for row in history()] == [0.00075, 0.0005]
    assert jaxnet.RunRecord.read("run").fingerprint["[net] final_rate"] == "0.5"
    with pytest.raises(jaxnet.JaxnetError, match="final_rate=2 must be between 0 and 1"):
        jaxnet.read_cfg("net.cfg", overrides={**overrides, "final_rate": 2})
    with pytest.raises(jaxnet.JaxnetError, match="use one of darknet, linear, modern"):
        jaxnet.read_cfg("net.cfg", overrides={"recipe": "base"})


def test_new_finds_it(project):
    words = "new obj --out made --names obj.names --base net.cfg --recipe linear --set final_rate=0.2"
    assert main(words.split()) == 0
    assert {"recipe=linear", "final_rate=0.2"} <= set(Path("made/made.cfg").read_text().split())
