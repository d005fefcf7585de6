"""A set built here with tensorflow-datasets, with every switch set that keeps it off the network."""

import io
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.data.cache import ImageCache
from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.reading.in_place import read_split
from jaxnet.formats.datafile import read_data
from jaxnet.image.boxes import cxcywh_to_xyxy
from tests.support import FAULTS

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


BOXES = LabelRequirements(2, None, boxes=True)


def read_loose():
    return read_split(read_data(FAULTS / "clean" / "obj.data"), "train", BOXES)


def examples(tfds):
    """Yields the project's images and boxes. Each image also gets a class: whether it shows anything."""
    dataset = read_loose()
    for index, labels in enumerate(dataset.labels):
        rows = labels.rows
        encoded = io.BytesIO()
        Image.fromarray(dataset.images.decode(index, 3)).save(encoded, "PNG")
        corners = cxcywh_to_xyxy(rows[:, 1:]).clip(0, 1)
        objects = {
            "bbox": [tfds.features.BBox(top, left, bottom, right) for left, top, right, bottom in corners],
            "label": rows[:, 0].astype(int).tolist(),
        }
        label = "busy" if len(rows) else "empty"
        yield index, {"image": io.BytesIO(encoded.getvalue()), "label": label, "objects": objects}


def build_shapes(tfds, folder):
    features = tfds.features
    objects = {"bbox": features.BBoxFeature(), "label": features.ClassLabel(names=["block", "frame"])}
    record = {
        "image": features.Image(),
        "label": features.ClassLabel(names=["empty", "busy"]),
        "objects": features.Sequence(objects),
    }
    with tfds.core.registered.skip_registration():

        class Shapes(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                return tfds.core.DatasetInfo(
                    builder=self, features=features.FeaturesDict(record), disable_shuffling=True
                )

            def _split_generators(self, dl_manager):
                return {"train": self._generate_examples()}

            def _generate_examples(self):
                return examples(tfds)

    builder = Shapes(data_dir=str(folder), file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


@pytest.fixture(scope="module")
def tfds_dir(tmp_path_factory):
    """A folder with the prepared set `shapes`. Any step towards the network fails the test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, lambda *_: pytest.fail("opened a connection"))
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("looked up a host"))
        tfds = pytest.importorskip("tensorflow_datasets")
        gcs_utils = tfds.core.utils.gcs_utils
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)  # building, unlike reading, asks the bucket
        tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
        folder = tmp_path_factory.mktemp("tfds")
        build_shapes(tfds, folder)
        # Reading must not rely on that switch, so it may not even form a path in the bucket.
        patch.setattr(gcs_utils, "gcs_path", lambda *_: pytest.fail("turned to Cloud Storage"))
        yield folder


@pytest.fixture
def data(project, tfds_dir):
    entries = [
        "train = tfds:shapes:train",
        "valid = tfds:shapes:1.*.*:train[:100%]",
        f"tfds_dir = {tfds_dir}",
    ]
    Path("tfds.data").write_text("\n".join(entries))
    return "tfds.data"


@pytest.mark.parametrize("split", ["train", "valid"])
def test_boxes_and_pixels_are_those_of_the_loose_files(data, split):
    prepared = read_split(read_data(data), split, BOXES)
    loose = read_loose()
    assert prepared.names == ("block", "frame")
    assert sum(prepared.images.shard_sizes) == len(loose)
    np.testing.assert_allclose(prepared.labels.all.counted.rows, loose.labels.all.rows, atol=1e-6)
    cache = ImageCache(prepared.images, 3)
    for index in range(len(loose)):
        np.testing.assert_array_equal(cache[index], loose.images.decode(index, 3))


def test_a_classifier_gets_each_images_class(data):
    prepared = read_split(read_data(data), "train", LabelRequirements(2, None, boxes=False))
    expected = ["busy" if count else "empty" for count in read_loose().labels.counts]
    assert [prepared.names[class_id] for class_id in prepared.labels.all.class_ids] == expected


def test_a_detector_is_evaluated_on_it(data):
    assert jaxnet.evaluate(jaxnet.load("net.cfg", "net.weights"), data, devices=1)["map50"] > 0.9


@pytest.mark.parametrize(
    ("entry", "message"),
    [("tfds:nothing:train", "no prepared data set"), ("tfds:shapes:test", "cannot read split test")],
)
def test_a_wrong_entry_is_named(project, tfds_dir, entry, message):
    Path("bad.data").write_text(f"valid = {entry}\ntfds_dir = {tfds_dir}\n")
    with pytest.raises(jaxnet.JaxnetError, match=message):
        read_split(read_data("bad.data"), "valid", BOXES)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*also in valid")
def test_it_trains_a_detector_and_a_classifier(data, write_cfg):
    detector = jaxnet.fit(jaxnet.load("net.cfg", "net.weights"), data, 3, devices=1)
    assert (detector.iteration, detector.names) == (3, ("block", "frame"))
    assert jaxnet.evaluate(detector, data, devices=1)["map50"] > 0.9

    net = """[net] batch=4 width=16 height=12 channels=3 max_crop=16 min_crop=12 learning_rate=.1
        [convolutional] filters=4 size=3 activation=leaky [maxpool] size=14 stride=14
        [connected] output=2 activation=linear [softmax]"""
    classifier = jaxnet.fit(jaxnet.load(write_cfg(net)), data, 200, devices=1, balance=True)
    assert classifier.names == ("empty", "busy")
    assert jaxnet.evaluate(classifier, data, devices=1)["top1"] == 1
