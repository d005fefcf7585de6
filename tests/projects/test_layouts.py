"""However a set is laid out, `new` makes the same project of it, and `--data` reads the same."""

from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.reading.in_place import open_data, read_split
from jaxnet.tasks.scoring import read_to_score
from tests.projects.layouts import LAYOUTS, NAMES, PLACES, SIDECARS, by_split, random_photos, write
from tests.projects.support import project_content


def zipped_on_windows(files):
    """With a BOM, CRLF and blank lines, one folder down, and with the litter of a Mac."""
    saved = {"Thumbs.db": b"", "__MACOSX/My set (1)/._data.yaml": b"\0"}
    for path, content in files.items():
        as_text = isinstance(content, str) and "\ufeff" + "\r\n".join([*content.splitlines(), "", ""])
        saved[f"My set (1)/{path}"] = as_text or content
    return saved


def ways_to_save():
    """Each format of a file for each image comes in many places, so those take the two ways in turn."""
    ways = [(0, dict), (1, zipped_on_windows)]
    for layout in LAYOUTS:
        name, _, place = layout.partition(", ")
        takes_turns = name in SIDECARS and place in PLACES
        turn = list(SIDECARS).index(name) + list(PLACES).index(place) if takes_turns else 0
        for seed, save in [ways[turn % 2]] if takes_turns else ways:
            yield pytest.param(seed, save, layout, marks=[pytest.mark.slow] if seed else [])


@pytest.mark.filterwarnings("ignore:.*(are out of date|too small):jaxnet.JaxnetWarning")
@pytest.mark.parametrize(("seed", "save", "layout"), list(ways_to_save()))
def test_the_same_boxes_classes_and_splits(seed, save, layout, tmp_path):
    photos = random_photos(seed)
    files = save(LAYOUTS[layout](photos))
    folder = write(tmp_path / "set", files)
    project = jaxnet.new_project(folder, tmp_path / "made")

    names, splits = project_content(project.data)
    assert tuple(names) == NAMES
    for split, found in splits.items():
        assert_same_photos(
            {image.read_bytes(): rows for image, rows in found.items()}, by_split(photos)[split]
        )
    data = open_data(folder)
    for split, expected in by_split(photos).items():
        dataset = read_to_score(data, split, len(NAMES), NAMES, boxes=True)  # as `evaluate` does
        assert dataset.names == NAMES
        assert_same_photos(labels_by_content(dataset), expected)


@pytest.mark.filterwarnings("ignore:.*are out of date:jaxnet.JaxnetWarning")
@pytest.mark.parametrize("format_name", SIDECARS)
def test_the_lists_of_a_data_file_take_any_format(format_name, tmp_path):
    photos = random_photos(2)
    write(tmp_path, LAYOUTS[f"{format_name}, moved lists"](photos))
    (tmp_path / "x.data").write_text("\n".join(f"{split} = {split}.txt" for split in by_split(photos)))
    for split, expected in by_split(photos).items():
        dataset = read_split(
            open_data(tmp_path / "x.data"), split, LabelRequirements(len(NAMES), NAMES, True)
        )
        assert_same_photos(labels_by_content(dataset), expected)
        assert [Path(dataset.images.name(n)).name for n in range(len(dataset))] == [
            each.name for each in expected
        ]


def labels_by_content(dataset):
    return {
        dataset.images.read(index): [[dataset.names[int(row[0])], *row[1:]] for row in labels.counted.rows]
        for index, labels in enumerate(dataset.labels)
    }


def assert_same_photos(found, photos):
    assert sorted(found) == sorted(photo.content for photo in photos)
    for photo in photos:
        labels = found[photo.content]
        assert [row[0] for row in labels] == [row[0] for row in photo.labels()]
        np.testing.assert_allclose(
            [row[1:] for row in labels], [row[1:] for row in photo.labels()], atol=1e-6
        )
