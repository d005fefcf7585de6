"""Augmentation on the device gives the host's batches, and says so where it leaves the work to the host."""

import itertools
import logging
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from PIL import Image

import jaxnet
from jaxnet.cli.main import main
from jaxnet.data.augment.tile_table import TileTable
from jaxnet.data.image_loader import LoaderOptions
from jaxnet.data.pages import PAGE_PIXELS
from jaxnet.formats.datafile import read_data
from jaxnet.layers.base import Shape
from jaxnet.tasks.detection import DetectionTask
from jaxnet.training.batch_layout import BatchLayout
from jaxnet.training.feeding import store
from jaxnet.training.feeding.rendering import render
from jaxnet.training.memory import MemoryPlan
from jaxnet.training.parallel_step import ParallelStep
from tests.training.support import fit, history

COLOUR = {"hue": 0.1, "saturation": 1.5, "exposure": 1.5}
MOSAIC = {"mosaic": 1, "flip": 1}


@pytest.fixture
def photos(project):
    """The project's images become patches of random colour, each of another size, and its head jitters."""
    rng = np.random.default_rng(0)
    for path in sorted(Path("obj").glob("*.[pj][np]g")):
        patches = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8))
        patches.resize(rng.integers(40, 200, 2).tolist(), Image.Resampling.BICUBIC).save(path)
    edit_cfg("jitter=0", "jitter=.3\nresize=1.5")


def edit_cfg(old, new):
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace(old, new))


def batches(augment_on, overrides, devices=1, start=0, count=4, **loader_options):
    spec = jaxnet.read_cfg("net.cfg", overrides=overrides)
    data = read_data("obj.data")
    options = LoaderOptions(augment_on=augment_on, **loader_options)
    task = DetectionTask(spec, data, options, DetectionTask.read_splits(spec, data))
    with closing(task.batches_for(jax.local_devices()[:devices], start, range, MemoryPlan())) as endless:
        return list(itertools.islice(endless, count))


def assert_same_within_rounding(found, expected, overrides):
    """OpenCV rounds positions to a 32nd of a pixel, and one step of its hue moves a channel by up to 6."""
    for (pixels, boxes), (host_pixels, host_boxes) in zip(found, expected, strict=True):
        assert isinstance(pixels, jax.Array)
        assert (pixels.shape, pixels.dtype) == (host_pixels.shape, np.uint8)
        jax.tree.map(np.testing.assert_array_equal, boxes, host_boxes)
        errors = np.abs(np.asarray(pixels, int) - host_pixels)
        assert errors.mean() < 0.4
        assert errors.max() <= (14 if overrides.get("hue") else 6)


@pytest.mark.parametrize(
    "overrides",
    [
        {"recipe": "modern", "mosaic_balance": 5, **MOSAIC, **COLOUR},
        {"recipe": "modern", "letter_box": 1, "hue": 0, "saturation": 1, "exposure": 1, **MOSAIC},
        {"mosaic_bound": 1, "mixup": 1, **MOSAIC, **COLOUR},
        {"letter_box": 1, "exposure": 1.5, **MOSAIC},
        {"channels": 1, **MOSAIC, **COLOUR},
        {"recipe": "modern", "tiled": 1, "letter_box": 1, **MOSAIC, **COLOUR},
        {"tiled": 1, **MOSAIC, **COLOUR},
    ],
    ids=[
        "modern",
        "modern letterbox",
        "darknet",
        "darknet letterbox",
        "grey",
        "modern tiles",
        "darknet tiles",
    ],
)
def test_the_device_gives_the_hosts_batches(photos, overrides):
    threads_before = set(threading.enumerate())
    assert_same_within_rounding(batches("device", overrides), batches("host", overrides), overrides)
    new_threads = set(threading.enumerate()) - threads_before
    assert not [thread for thread in new_threads if thread.name.startswith("jaxnet-loader")]


def test_so_it_does_late_in_a_run_for_a_subset_that_is_copied_in_blocks(photos, monkeypatch):
    monkeypatch.setattr(store, "_PAGES_IN_A_COPY", 7)
    overrides = {"recipe": "modern", **MOSAIC}
    options = {"start": 15, "count": 5, "subset": 0.75, "seed": 3}  # mosaic ends among these
    found = batches("device", overrides, **options)
    assert_same_within_rounding(found, batches("host", overrides, **options), COLOUR)


def test_so_it_does_at_random_sizes(photos):
    edit_cfg("random=0", "random=1")
    overrides = {"max_batches": 1000, **MOSAIC}
    found = batches("device", overrides, start=19, count=2)
    assert found[0].inputs.shape != found[1].inputs.shape
    assert_same_within_rounding(found, batches("host", overrides, start=19, count=2), overrides)


def test_each_device_renders_the_rows_that_it_trains_on(photos):
    found = batches("device", MOSAIC, devices=4, count=1)
    assert_same_within_rounding(found, batches("host", MOSAIC, count=1), MOSAIC)
    pixels = found[0].inputs
    shards = BatchLayout(batch=8, subdivisions=2, devices=4).split(pixels)
    assert shards.sharding.is_equivalent_to(pixels.sharding, shards.ndim)


def test_a_store_of_any_size_needs_no_loop_and_no_wide_index():
    pages = jax.ShapeDtypeStruct((2**23, PAGE_PIXELS), np.uint32)  # 32 GB
    table = TileTable(np.zeros((8, 4, 6), np.uint32), np.zeros((8, 4, 13), np.float32))
    program = str(jax.make_jaxpr(render, static_argnums=2)(pages, table, Shape(32, 32, 3)))
    assert program.count(" gather[") == 4
    assert not any(word in program for word in ("while", "scan", "i64", "u64"))


def test_a_run_resumes_exactly_and_may_change_its_path(start, caplog):
    whole = fit(start, 4, "whole", augment_on="device")
    fit(start, 2, augment_on="device")
    resumed = fit(start, 2, augment_on="device")
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, whole.variables)

    fit(start, 2, "mixed", augment_on="host")
    command = "train --cfg net.cfg --data obj.data --weights net.weights --out mixed --steps 2 --devices 1"
    with caplog.at_level(logging.INFO, "jaxnet"):
        assert main([*command.split(), "--augment-on", "device"]) == 0
    assert "Augmenting on the device" in caplog.text
    losses = [[float(row["loss"]) for row in history(run)] for run in ("mixed", "whole")]
    np.testing.assert_allclose(*losses, rtol=0.01)  # the paths round some pixels differently


@pytest.mark.parametrize("key", ["mixup", "blur", "gaussian_noise"])
def test_what_the_device_does_not_do_is_left_to_the_host(project, key):
    with pytest.warns(jaxnet.JaxnetWarning, match=f"on the host.* does not do {key}"):
        (found,) = batches("device", {key: 1}, count=1)
    (expected,) = batches("host", {key: 1}, count=1)
    np.testing.assert_array_equal(found.inputs, expected.inputs)


def test_auto_takes_a_gpu_that_has_room_for_the_set_beside_the_step(project, monkeypatch, caplog):
    monkeypatch.setattr(store, "ImageStore", lambda *_: SimpleNamespace(render=lambda *_: "drawn", drop=None))
    monkeypatch.setattr(DetectionTask, "plan_batch", lambda *_: (None, None))
    spec = jaxnet.read_cfg("net.cfg")
    data = read_data("obj.data")
    task = DetectionTask(spec, data, LoaderOptions(), DetectionTask.read_splits(spec, data))

    def takes_device(platform, free_bytes, step_bytes=0):
        monkeypatch.setattr(jax, "default_backend", lambda: platform)
        statistics = {"bytes_limit": 2**30, "bytes_in_use": 2**30 - free_bytes}
        memory = MemoryPlan()
        memory.least_step_bytes = step_bytes
        endless = task.batches_for([SimpleNamespace(memory_stats=lambda: statistics)], 0, range, memory)
        caplog.clear()
        with caplog.at_level(logging.INFO, "jaxnet"), closing(endless):
            return isinstance(next(endless).inputs, str)

    set_bytes = task.loader.paged_set().bytes
    assert not takes_device("cpu", 2**30)
    assert takes_device("gpu", 4 * set_bytes, step_bytes=2 * set_bytes)
    assert not takes_device("gpu", 4 * set_bytes, step_bytes=3.5 * set_bytes)
    assert not takes_device("gpu", 2 * set_bytes)
    assert "on the host, since the decoded images take" in caplog.text


@pytest.mark.parametrize("failing", ["step", "renderer"])
def test_the_images_give_way_if_memory_runs_out(start, monkeypatch, failing):
    out_of_memory = JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 bytes.")
    real_step, real_renderer = ParallelStep.__call__, store.renderer
    steps_tried = itertools.count()
    rendered = []

    def cramped_step(step, state, *rest):
        if failing == "step" and next(steps_tried) == 0:
            jax.tree.map(lambda array: array.delete(), state)
            raise out_of_memory
        return real_step(step, state, *rest)

    def cramped_renderer(*arguments):
        rendered.append(arguments)
        if failing == "renderer" and len(rendered) > 2:
            raise out_of_memory
        return real_renderer(*arguments)

    fit(start, 8, "host", augment_on="host")
    monkeypatch.setattr(ParallelStep, "__call__", cramped_step)
    monkeypatch.setattr(store, "renderer", cramped_renderer)
    with pytest.warns(jaxnet.JaxnetWarning, match="on the host.* the training needs the memory"):
        fit(start, 8, "cramped", augment_on="device")
    assert len(rendered) < 8
    losses = [[float(row["loss"]) for row in history(run)] for run in ("cramped", "host")]
    np.testing.assert_allclose(*losses, rtol=0.01)  # no batch is skipped or repeated


def test_an_unknown_place_is_refused(start):
    with pytest.raises(jaxnet.JaxnetError, match="one of auto, host, device, not 'gpu'"):
        fit(start, 1, augment_on="gpu")


@pytest.mark.slow
@pytest.mark.parametrize("subdivisions", [2, 3])  # with 3, the devices' rows interleave
def test_two_devices_train_on_the_batches_that_they_render(photos, subdivisions):
    model = jaxnet.load(
        "net.cfg", "net.weights", overrides={"batch": 12, "subdivisions": subdivisions, **MOSAIC}
    )

    def losses(devices):
        updates = []
        jaxnet.fit(model, "obj.data", 2, devices=devices, on_update=updates.append, augment_on="device")
        return [update.loss for update in updates]

    np.testing.assert_allclose(losses(2), losses(1), rtol=1e-4)
