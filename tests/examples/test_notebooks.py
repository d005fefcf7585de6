import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

# Local stand-ins for what a notebook would download, and a shorter training.
PARAMETERS = {
    "detect": {"CFG": "net.cfg", "WEIGHTS": "net.weights", "NAMES": "obj.names", "IMAGE": "obj/a.png"},
    "fine-tune": {"PHOTOS": "obj", "PROJECT": "made", "MODEL": ".", "EPOCHS": 120},
    "devices": {"STEPS": 3},
}


def executed(name):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    assert cell.source.startswith("REPOSITORY = ")
    cell.source += f"\nglobals().update({PARAMETERS[name]!r})"
    NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return [output.get("data", {}).get("text/html") or output.get("text", "") for output in outputs]


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb")))
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_a_notebook_runs_and_shows_its_results(name, project):
    shutil.copy("net.weights", "start.weights")  # so that the current folder is a pretrained model
    shown = executed(name)
    assert any("data:image/jpeg" in output and "<table>" in output for output in shown)
    for sign in ("<progress", "data:image/png"):  # updated in place, so there is one of each
        assert sum(sign in output for output in shown) == (name != "detect")
    if name == "fine-tune":
        final = project / "made/made-backup/made_final.weights"
        assert (project / "made/model.onnx").exists()
        assert (project / "made/report/index.html").exists()
        before = final.read_bytes()
        executed(name)
        assert final.read_bytes() == before
    else:
        assert any("layers" in output and "<pre>" in output for output in shown)
