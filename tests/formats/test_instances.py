"""The type of ground truth, and its two files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxnet
from jaxnet import Ignore, Instances, JaxnetError
from jaxnet.checking.inspection import check_data
from jaxnet.data.dataset import Labels
from jaxnet.formats.datafile import read_data
from jaxnet.formats.labels import read_labels, write_labels


def random_labels(rng, count, drafted_by=None):
    kinds = np.sort(rng.integers(len(Ignore), size=count))
    return Instances.of(rng.integers(2, size=count), rng.uniform(0.01, 1, (count, 4)), kinds, drafted_by)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found.rows, expected.rows)
    np.testing.assert_array_equal(found.ignore, expected.ignore)
    assert found.drafted_by == expected.drafted_by


def test_labels_give_back_each_image_and_renumber_all_but_regions():
    rng = np.random.default_rng(0)
    each = [random_labels(rng, rng.integers(4), rng.choice([None, "m"])) for _ in range(50)]
    labels = Labels(each)
    for index, expected in enumerate(each):
        assert_equal(labels[index], expected)
        assert_equal(labels.counted[index], expected.counted)
    renumbered = [{-1: -1, 0: 7, 1: 5}[class_id] for class_id in labels.all.class_ids]
    assert labels.with_classes([7, 5]).all.class_ids.tolist() == renumbered


def test_one_map_moves_boxes_polygons_and_keypoints():
    outline = np.array([[0.1, 0.2], [0.5, 0.2], [0.5, 0.4], [0.1, 0.4]])
    labels = replace(
        Instances.from_xyxy(3, [0.1, 0.2, 0.5, 0.4]),
        polygons=np.fromiter([(outline,)], object),
        keypoints=np.array([[[0.1, 0.2, 2]]]),
    )
    quarter_turn = np.array([[0, -1, 1], [1, 0, 0]])
    turned = Instances.concatenate([labels, labels]).transformed(quarter_turn).padded(3)
    np.testing.assert_allclose(turned[1].xyxy, [[0.6, 0.1, 0.8, 0.5]], atol=1e-7)
    np.testing.assert_allclose(turned.polygons[1][0], [[0.8, 0.1], [0.8, 0.5], [0.6, 0.5], [0.6, 0.1]])
    np.testing.assert_allclose(turned.keypoints[1:], [[[0.8, 0.1, 2]], [[0, 0, 0]]])
    assert turned.polygons[2] == ()
    with pytest.raises(ValueError, match="do not fit"):
        turned.padded(2)


def test_written_labels_come_back_exactly_and_the_text_file_is_darknets(tmp_path):
    rng = np.random.default_rng(0)
    file = tmp_path / "a.b.txt"
    for _ in range(60):
        labels = random_labels(rng, rng.integers(4), rng.choice([None, "fish"]))
        write_labels(file, labels)
        assert_equal(read_labels(file, 2), labels)
        assert np.float32(file.read_text().split()).tolist() == labels.counted.rows.ravel().tolist()
        assert (tmp_path / "a.b.jaxnet").exists() == bool(labels.ignore.any() or labels.drafted_by)


@pytest.mark.parametrize(
    ("edited", "drafted_by"),
    [
        ("1 0.7 0.7 0.1 0.1\r\n0 0.3004 0.3 0.2 0.2\r\n", "fish"),  # only saved again
        ("0 0.3 0.3 0.2 0.2\n0 0.7 0.7 0.1 0.1\n", None),
        ("0 0.3 0.3 0.25 0.2\n1 0.7 0.7 0.1 0.1\n", None),
        ("", None),
    ],
)
def test_an_edit_keeps_the_ignored_objects_and_ends_a_draft(tmp_path, edited, drafted_by):
    boxes = [[0.3, 0.3, 0.2, 0.2], [0.7, 0.7, 0.1, 0.1], [0.5, 0.5, 0.4, 0.4]]
    labels = Instances.of([0, 1, 1], boxes, [Ignore.NO, Ignore.NO, Ignore.CROWD], "fish")
    write_labels(tmp_path / "a.txt", labels)
    (tmp_path / "a.txt").write_text(edited)
    assert_equal(read_labels(tmp_path / "a.txt", 2).ignored, replace(labels.ignored, drafted_by=drafted_by))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"jaxnet_labels": 3}', "newer jaxnet"),
        ('{"jaxnet_labels": 1, "ignored": [{"kind": "crowd", "class": 0, "box": [9, 9, 9, 9]}]}', "damaged"),
        (
            '{"jaxnet_labels": 1, "ignored": [{"kind": "crowd", "class": 2, "box": [0, 0, 1, 1]}]}',
            "class id 2",
        ),
    ],
)
def test_a_wrong_sidecar_is_named(tmp_path, content, cause):
    (tmp_path / "a.txt").touch()
    (tmp_path / "a.jaxnet").write_text(content)
    with pytest.raises(JaxnetError, match=f"a.jaxnet.*{cause}"):
        read_labels(tmp_path / "a.txt", 2)


def test_a_sidecar_passes_the_cache_and_shards_and_counts_in_the_fingerprint(project):
    plain = check_data(None, read_data("obj.data"))
    crowd = Instances.of(1, [0.5, 0.5, 0.4, 0.4], Ignore.CROWD, "fish")
    labels = Instances.concatenate([read_labels("obj/a.txt", 2), crowd])
    write_labels("other.txt", labels)
    Path("other.jaxnet").rename("obj/a.jaxnet")  # the label file is unchanged, and so comes from the cache
    loose = check_data(None, read_data("obj.data"))
    packed = check_data(None, read_data(jaxnet.pack("obj.data", "packed")))
    assert_equal(packed.loaded.splits["train"].labels[0], labels)
    assert packed.fingerprint == loose.fingerprint != plain.fingerprint
    assert loose.counts == plain.counts
