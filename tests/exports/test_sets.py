"""Folders whose right project is a property, which no `expected.json` can state."""

import pytest

import jaxnet
from tests.projects.support import project_content
from tests.support import ROOT

SETS = ROOT / "tests/fixtures/sets"


def names_by_split(name, out, seed=0):
    _, splits = project_content(jaxnet.new_project(SETS / name, out, seed=seed).data)
    return [[image.stem for image in splits[split]] for split in ("train", "valid")]


def test_roboflows_copies_of_a_photo_stay_on_one_side(tmp_path):
    with pytest.warns(jaxnet.JaxnetWarning, match="is not there"):
        splits = names_by_split("split-leaks-copies", tmp_path)
    train, valid = ({name.partition(".rf.")[0] for name in names} for names in splits)
    assert (len(train), len(valid), len(train | valid)) == (8, 2, 10)


def test_the_frames_of_cvats_video_are_split_in_blocks(tmp_path):
    train, valid = (
        {int(name[-6:]) for name in names} for names in names_by_split("split-leaks-frames", tmp_path)
    )
    assert len(valid) == 10
    assert sum(not train.isdisjoint({frame - 1, frame + 1}) for frame in valid) <= 2


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_class_is_on_both_sides(tmp_path, seed):
    for names in names_by_split("split-rare-class", tmp_path, seed):
        assert any(name.startswith("crack") for name in names)


def test_visdrones_tracks_make_a_detector(tmp_path):
    _, splits = project_content(jaxnet.new_project(SETS / "tracks-become-classifier", tmp_path).data)
    assert {tuple(map(len, boxes)) for split in splits.values() for boxes in split.values()} == {(5, 5)}


@pytest.mark.parametrize(
    ("name", "cause"), [("blank-line", "2: is an empty line"), ("numbered", "1: .* numbers")]
)
def test_a_class_list_that_may_shift_the_ids_is_refused(tmp_path, name, cause):
    with pytest.raises(jaxnet.JaxnetError, match=f"classes.txt:{cause}"):
        jaxnet.new_project(SETS / f"class-list-{name}", tmp_path)
