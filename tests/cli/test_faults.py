"""Miniature projects with one fault each. `fixtures/faults/README.md` explains the verdicts."""

import json
import re
import shutil
from pathlib import Path

import pytest

from jaxnet.cli.main import main
from tests.support import FAULTS

VERDICTS = json.loads((FAULTS / "expected.json").read_text())
COUNTS = [("images", "4"), ("backgrounds", "1"), ("block", "3"), ("frame", "3")]
COMMANDS = {
    "train": "train --data obj.data --devices 1",
    "check": "check --data obj.data",
    "map": "evaluate --data obj.data --json out.json",
    "test": "detect --data obj.data --json out.json",
}


def run(name, command, folder, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FAULTS / name, folder / name, dirs_exist_ok=True))
    images = [line for line in Path("train.txt").read_text("utf-8-sig").splitlines() if line.strip()]
    return main(
        [*COMMANDS[command].split(), "--cfg=net.cfg", "--weights=net.weights", *images * (command == "test")]
    )


def essentials(command):
    result = json.loads(Path("out.json").read_text())
    if command == "map":
        return result["map50"], [(row["name"], row["truths"]) for row in result["classes"]]
    return [sorted(entry["name"] for entry in frame["objects"]) for frame in result]


@pytest.mark.parametrize(
    ("name", "command"),
    [(name, command) for name, v in VERDICTS.items() for command in v["commands"] + v.get("same_for", [])],
)
def test_verdict(name, command, tmp_path, monkeypatch, capsys):
    verdict = VERDICTS[name]
    expect = verdict["expect"] if command in verdict["commands"] else "same"
    code, messages = run(name, command, tmp_path, monkeypatch), capsys.readouterr().err.splitlines()
    assert (code != 0) == (expect == "error")
    assert any(Path().rglob("net_final.weights")) == (command == "train" and code == 0)
    if expect == "same":
        assert not messages
        if command != "train":
            found = essentials(command)
            run("clean", command, tmp_path, monkeypatch)
            assert found == essentials(command)
    else:
        message = "\n".join(messages)
        assert len(messages) == 1 or message.startswith(f"error: {len(messages) - 1} faults:")
        assert all(str(verdict[key]) in message for key in ("file", "line") if verdict[key])
        assert all(any(word in message.lower() for word in words) for words in verdict["mention"])


@pytest.mark.parametrize("name", [name for name in VERDICTS if name != "loss_diverges"])
def test_check_gives_the_verdict_of_training(name, tmp_path, monkeypatch, capsys):
    verdict = VERDICTS[name]
    code, output = run(name, "check", tmp_path, monkeypatch), capsys.readouterr()
    assert (code != 0) == (verdict["expect"] == "error")
    if verdict["expect"] == "same":
        assert not output.err
        assert re.findall(r"(\w+) +(\d+) +\2\n", output.out) == COUNTS
    else:
        assert all(line.startswith(f"{verdict['expect']}: ") for line in output.err.splitlines())
        assert all(str(verdict[key]) in output.err for key in ("file", "line") if verdict[key])
        assert all(any(word in output.err.lower() for word in words) for words in verdict["mention"])
