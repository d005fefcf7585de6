import json
import re
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.image.video_writing import writing_video

NET = ["--cfg", "net.cfg", "--weights", "net.weights", "--data", "obj.data"]


def write_video(count, name="in.mp4"):
    """Even frames show two objects, and odd ones none."""
    with writing_video(Path(name), 12) as write:
        for number in range(count):
            write(cv2.resize(jaxnet.read_image("obj/d.png" if number % 2 else "obj/a.png"), (128, 128)))


def frames_of(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def encoding_of(path):
    with av.open(path) as container:
        (stream,) = container.streams.video
        return stream.codec_context.name, stream.codec_context.pix_fmt, stream.average_rate


def test_the_command_writes_a_video_for_browsers_and_a_record_of_each_frame(project, capsys):
    write_video(11)
    assert main(["detect", *NET, "--thresh=0.5", "--json=found.json", "obj/d.png", "in.mp4"]) == 0
    assert re.search(r"in.mp4: 11 frames at [\d.]+ a second", capsys.readouterr().out)
    records = json.loads(Path("found.json").read_text())
    assert [record["frame_id"] for record in records] == list(range(1, 13))
    assert [len(record["objects"]) for record in records] == [0, 2] * 6
    assert encoding_of("predictions/in.mp4") == ("h264", "yuv420p", 12)
    content = Path("predictions/in.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")  # the index comes first, for streaming
    changes = np.abs(np.array(frames_of("predictions/in.mp4"), int) - frames_of("in.mp4")).mean(
        axis=(1, 2, 3)
    )
    assert changes[::2].min() > 2 * changes[1::2].max()


def test_darknets_demo(project, capsys):
    write_video(4)
    words = "detector demo obj.data net.cfg net.weights in.mp4 -dont_show -out_filename res.avi"
    assert main([*words.split(), "-json_file_output", "r.json", "-prefix", "shot"]) == 0
    assert len(re.findall(r"\nFPS:[\d.]+ \t AVG_FPS:[\d.]+\n", capsys.readouterr().out)) == 4
    assert len(frames_of("res.avi")) == len(json.loads(Path("r.json").read_text())) == 4
    assert Path("shot_00000004.jpg").exists()
    assert main(words.replace("res.avi", "in.mp4").split()) == 1


def test_a_mistake_is_one_line(project, capsys):
    Path("in.mp4").write_text("no video")
    assert main(["detect", *NET, "in.mp4"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "not a video" in line


def test_opencvs_frames_give_the_boxes_and_the_picture_of_the_file(project):
    model = jaxnet.load("net.cfg", "net.weights")
    frame = cv2.imread("obj/a.png")
    expected = model.detect("obj/a.png")
    assert not np.array_equal(model.detect(frame).scores, expected.scores)
    found = model.detect(jaxnet.from_bgr(frame))
    np.testing.assert_array_equal(found.scores, expected.scores)
    np.testing.assert_array_equal(jaxnet.to_bgr(found.draw()), np.asarray(expected.draw())[..., ::-1])
    with_alpha = cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA)
    np.testing.assert_array_equal(jaxnet.from_bgr(with_alpha), jaxnet.read_image("obj/a.png"))
    np.testing.assert_array_equal(jaxnet.from_bgr(frame[:, :3, 0]), frame[:, :3, 0])
    with pytest.raises(jaxnet.JaxnetError, match="cannot read"):
        jaxnet.from_bgr(None)
