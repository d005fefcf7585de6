"""Runs each notebook, with its own install cell, in a fresh venv with Colab's Python and libraries.

    python3.13 experiments/colab.py ../shared/data

It needs a package index and the public data, and nothing installed. The notebooks take jaxnet from a git
address, from a wheel's path and from an uploaded wheel. Downloads have local stand-ins, and trainings are cut
short. As in Colab, an old CUDA plugin is there without a card, and the kernel has imported an older numpy.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_CHECKOUT = Path(__file__).parents[1]
_PACKAGE_FILES = ("LICENSE", "README.md", "pyproject.toml", "cfgs", "jaxnet")
# As github.com/googlecolab/backend-info lists them.
_PYTHON = (3, 13)
_IMAGE = (
    *("jax==0.7.2", "flax==0.11.2", "jax-cuda12-plugin==0.7.2", "numpy==2.1.3", "protobuf==5.29.6"),
    *("pip", "ipykernel", "nbclient"),
)
_FIRST_LINE = "import numpy"
_LAST_CELL = """\
import jax
assert jax.__version_info__ >= (0, 10)
assert not [name for name in versions() if name.startswith("jax-cuda") and versions()[name] == "0.7.2"]
Path("passed").write_text(f"jax {jax.__version__}, flax {versions()['flax']}, numpy {numpy.__version__}")"""
_NOTEBOOKS = ("detect", "devices", "fine-tune")


def run(*words: object, cwd: Path | None = None, environment: dict[str, str] | None = None) -> None:
    subprocess.run([str(word) for word in words], cwd=cwd, env=environment, check=True)


def make_repository(folder: Path) -> None:
    """Of the working tree, committed or not."""
    folder.mkdir()
    run("cp", "-r", *_PACKAGE_FILES, ".gitignore", folder, cwd=_CHECKOUT)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run("git", "-c", "user.name=jaxnet", "-c", "user.email=", "commit", "-qm", "Working tree", cwd=folder)


def parameters_of(name: str, data: Path, repository: Path, wheel: Path, content: Path) -> dict[str, object]:
    """Puts what the notebook needs into its folder, `content`, and returns its first cell's values."""
    if name == "detect":
        model = data / "models" / "yolo-fastest-1.1"
        return {
            "REPOSITORY": repository.as_uri(),
            "CFG": "yolo-fastest-1.1.cfg",
            "WEIGHTS": (model / "yolo-fastest-1.1.weights").as_uri(),
            "NAMES": (model / "coco.names").as_uri(),
            "IMAGE": min((data / "models" / "images").glob("*.png")).as_uri(),
        }
    if name == "devices":
        shutil.copy(wheel, content)
        return {"STEPS": 3}
    miniature = _CHECKOUT / "tests" / "fixtures" / "faults" / "clean"
    shutil.copytree(miniature / "obj", content / "photos")
    shutil.copy(miniature / "obj.names", content / "photos")
    return {
        "REPOSITORY": str(wheel),
        "PHOTOS": "photos",
        "PROJECT": "my project",
        "MODEL": "yolo-fastest",
        "SIZE": 64,
        "EPOCHS": 2,
    }


def write_notebook(name: str, parameters: dict[str, object], path: Path) -> None:
    notebook = json.loads((_CHECKOUT / "notebooks" / f"{name}.ipynb").read_text())
    (cell,) = (cell for cell in notebook["cells"] if "parameters" in cell["metadata"].get("tags", ()))
    cell["source"].append(f"\n{_FIRST_LINE}\nglobals().update({parameters!r})")
    notebook["cells"].append({**cell, "id": "last", "metadata": {}, "source": _LAST_CELL})
    path.write_text(json.dumps(notebook))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--notebooks", nargs="+", choices=_NOTEBOOKS, default=_NOTEBOOKS)
    parser.add_argument("--uv", help="its path; it makes the venvs faster, and the notebooks still use pip")
    arguments = parser.parse_args()
    if sys.version_info[:2] != _PYTHON:
        parser.error("run it with Python {}.{}, which decides the JAX that Colab gets".format(*_PYTHON))
    data = arguments.data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        repository = scratch / "repository"
        make_repository(repository)
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", repository, cwd=scratch)
        (wheel,) = scratch.glob("jaxnet-*.whl")
        mirror = shutil.copytree(data / "models" / "yolo-fastest-1.1", scratch / "mirror")
        for name in arguments.notebooks:
            content, venv = scratch / name, scratch / "venv"
            content.mkdir()
            environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
            environment |= {"JAXNET_MODELS": str(mirror), "VIRTUAL_ENV": str(venv)}
            environment["PATH"] = os.pathsep.join([str(venv / "bin"), os.environ["PATH"]])
            run(sys.executable, "-m", "venv", "--clear", venv)
            installer = [arguments.uv, "pip"] if arguments.uv else [venv / "bin" / "pip"]
            run(*installer, "install", "--quiet", *_IMAGE, environment=environment)

            write_notebook(name, parameters_of(name, data, repository, wheel, content), content / "run.ipynb")
            environment["XDG_CACHE_HOME"] = str(scratch / "cache")
            run(venv / "bin" / "jupyter-execute", "run.ipynb", cwd=content, environment=environment)
            print(f"{name}: ran with {(content / 'passed').read_text()}", flush=True)


if __name__ == "__main__":
    main()
