"""A closed or full standard output costs no work."""

import errno
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet import compat
from jaxnet.cli.main import main
from jaxnet.training import chart

NET = "--cfg net.cfg --weights net.weights --data obj.data --devices 1"


class FullDisk(io.RawIOBase):
    def writable(self):
        return True

    def write(self, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def closed_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    return open(write_end, "w", buffering=1)


@pytest.fixture(params=["closed pipe", "full disk", "none"])
def run_unheard(request, project, capsys, monkeypatch):
    """Runs a command whose standard output fails. Only a full disk is worth an error."""
    monkeypatch.setattr(chart, "draw_chart", lambda *arguments: None)

    def run(words):
        with closed_pipe() as pipe, monkeypatch.context() as patch:
            streams = {"closed pipe": pipe, "full disk": io.TextIOWrapper(FullDisk()), "none": None}
            patch.setattr(sys, "stdout", streams[request.param])
            exit_code = main(words.split())
        errors = capsys.readouterr().err
        if request.param == "full disk":
            assert exit_code == 1
            assert errors.startswith("error: cannot write the standard output: No space")
        else:
            assert (exit_code, errors) == (0, "")

    return run


def test_train_saves(run_unheard):
    run_unheard(f"train {NET} --steps 3")
    assert jaxnet.load("net.cfg", "backup/net_final.weights").iteration == 3


def test_detect_keeps_its_json(run_unheard):
    run_unheard(f"detect {NET} obj")
    assert len(json.loads(Path("predictions/result.json").read_text())) == 4


def test_python_exits_without_a_complaint_about_the_pipe():
    with closed_pipe() as pipe:
        command = [sys.executable, "-m", "jaxnet", "detector", "--help"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_cameras_demo_that_writes_no_file_ends(run_unheard, monkeypatch, request):
    nothing = jaxnet.Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), (), (64, 48))
    frames_left = iter(range(3))
    monkeypatch.setattr(compat, "demo_frames", lambda *_, **__: (nothing for _ in frames_left))
    run_unheard("detector demo obj.data net.cfg net.weights -c 0")
    has_no_stream_to_fail = request.node.callspec.params["run_unheard"] == "none"
    assert list(frames_left) == ([] if has_no_stream_to_fail else [1, 2])
