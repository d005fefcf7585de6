"""What a notebook shows of a training and of its results."""

import queue
from dataclasses import replace

import pytest
from PIL import Image

import jaxnet
from jaxnet.training import chart
from tests.training.support import fit


def test_the_live_view_shows_the_bar_and_a_chart_of_all_calls(start, project, monkeypatch, capsys):
    shown = []
    charted = []

    def note_chart(columns, title, path):
        charted.append(columns["iteration"].tolist())
        Image.new("RGB", (8, 8)).save(path)

    monkeypatch.setattr(chart, "draw_chart", note_chart)
    monkeypatch.setattr("jaxnet.training.progress.in_notebook", lambda: True)
    monkeypatch.setattr(
        "IPython.display.DisplayHandle.update", lambda _, page, raw: shown.append(page["text/html"])
    )
    fit(start, 2)
    fit(start, 1, callbacks=[jaxnet.ProgressBar()])

    *_, bar, picture = shown
    assert '<progress value="3" max="3">' in bar
    assert picture.startswith('<img src="data:image/png;base64,')
    assert charted[-1] == [1, 2, 3]


def test_the_live_view_says_that_the_step_is_compiling(start, monkeypatch):
    shown = queue.Queue()
    monkeypatch.setattr("jaxnet.fitting.in_notebook", lambda: True)
    monkeypatch.setattr("jaxnet.training.progress.in_notebook", lambda: True)
    monkeypatch.setattr(
        "IPython.display.DisplayHandle.update", lambda _, page, raw: shown.put(page["text/html"])
    )
    monkeypatch.setattr("jaxnet.training.background._NOTICEABLE_SECONDS", 0)

    def stop_at_the_notice(task, model):
        raise LookupError(shown.get(timeout=60))

    monkeypatch.setattr("jaxnet.tasks.base.FileTask.try_scoring", stop_at_the_notice)
    with pytest.raises(LookupError, match="Compiling the training step"):
        fit(start, 1)


def test_names_stay_text_in_the_table_of_detections(start, monkeypatch):
    monkeypatch.setattr("jaxnet.detection.detect.in_notebook", lambda: True)
    found = jaxnet.detect(replace(start, names=("<b>block", "<b>frame")), "obj/a.png", 0.01)
    page = found._repr_html_()
    assert page.startswith('<img src="data:image/jpeg;base64,')
    assert page.count("&lt;b&gt;") == len(found) > 0
    assert "net.cfg at iteration 0" in start._repr_html_()
