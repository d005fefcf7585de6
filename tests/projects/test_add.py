import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image, ImageOps

import jaxnet
from experiments.split_leaks import generated_photo
from jaxnet.cli.main import main
from jaxnet.data.dataset import LabelRequirements
from jaxnet.data.reading.in_place import read_split
from jaxnet.formats.datafile import read_data
from tests.projects.support import (
    NAMES,
    labelled_folder,
    labels_by_split,
    outputs_on_noise,
    photo_folder,
    pretrained,
    project_content,
)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_a_run(kind, folder):
    """Makes the project `made`, with best weights that are not its starting ones."""
    cfg, weights = pretrained(kind, Path())
    project = jaxnet.new_project(folder, "made", cfg, epochs=30)
    shutil.copy(weights, "made/made-backup/made_best.weights")
    Path("made/made-backup/history.csv").write_text("iteration\n")
    return project


def contents(folder):
    return {
        path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*") if path.name != ".lock"
    }


@pytest.mark.parametrize("kind", ["anchors", "decoupled"])
def test_the_old_classes_keep_their_ids_and_scores(kind):
    old = with_a_run(kind, photo_folder(Path("photos"), NAMES))
    old_cfg = old.cfg.read_text()
    old_splits = labels_by_split(old.data)
    old_boxes, old_scores = outputs_on_noise(old.cfg, "made/made-backup/made_best.weights")

    project = jaxnet.add_to_project("made", photo_folder(Path("more"), ["dog", "Bee"], first=10))
    assert read_data(project.data).class_names(4) == (*NAMES, "dog")
    boxes, scores = outputs_on_noise(project.cfg, project.weights)
    np.testing.assert_allclose(boxes, old_boxes, atol=1e-6)
    np.testing.assert_allclose(scores[:, :3], old_scores, atol=1e-6)
    for split, labels in labels_by_split(project.data).items():
        assert {number for number in labels if number < 10} == set(old_splits[split])
        added = {(number % 2, rows[0, 0]) for number, rows in labels.items() if number >= 10}
        assert added == {(0, 3), (1, 1)}
    options = jaxnet.read_cfg(project.cfg).options
    assert options.max_batches * options.batch == 30 * len(labels_by_split(project.data)["train"])
    assert Path("made/earlier-1/made.cfg").read_text() == old_cfg
    assert Path("made/earlier-1/made-backup/made_best.weights").exists()
    assert not list(Path("made/made-backup").glob("[!.]*"))


def test_a_classifier_gains_a_single_class():
    old = with_a_run("classifier", labelled_folder("classes"))
    _, old_scores = outputs_on_noise(old.cfg, "made/made-backup/made_best.weights")
    Path("more/dog").mkdir(parents=True)
    for number in range(10, 14):
        Image.new("RGB", (40, 20), (0, number, 0)).save(f"more/dog/{number}.png")
    project = jaxnet.add_to_project("made", "more")
    _, scores = outputs_on_noise(project.cfg, project.weights)
    np.testing.assert_allclose(scores[:, :3], old_scores, rtol=0.02)
    assert jaxnet.load(project.cfg, names=project.data).names == (*NAMES, "dog")
    for labels in labels_by_split(project.data).values():
        assert {rows[0, 0] for number, rows in labels.items() if number >= 10} == {3}


def test_no_copy_of_a_validation_image_enters_train(capsys):
    project = jaxnet.new_project(photo_folder(Path("photos"), NAMES), "made")
    old_valid = set(labels_by_split(project.data)["valid"])
    photo_folder(Path("more/train"), NAMES, count=12)
    photo_folder(Path("more/valid"), NAMES, count=1, first=12)
    for number in old_valid:  # the same pixels in another format
        Image.open(f"more/train/{number}.png").save(f"more/train/{number}.bmp")
        Path(f"more/train/{number}.png").unlink()
    assert main(["add", "made", "more"]) == 0
    assert "duplicates: 10" in capsys.readouterr().out
    splits = labels_by_split(project.data)
    assert set(splits["valid"]) == old_valid | {12}
    assert set(splits["train"]) == set(range(12)) - old_valid

    before = contents("made")
    shutil.copy("more/train/11.png", "more/train/99.png")
    Path("more/train/99.txt").write_text("")
    with pytest.warns(jaxnet.JaxnetWarning, match="other labels"):
        jaxnet.add_to_project("made", "more")
    assert contents("made") == before


def test_darknets_steps_grow_with_the_set():
    project = jaxnet.new_project(photo_folder(Path("photos"), NAMES), "made", recipe="darknet")
    assert jaxnet.add_to_project("made", photo_folder(Path("more"), ["dog"], first=10)).weights is None
    options = jaxnet.read_cfg(project.cfg).options
    assert options.max_batches == 12000
    assert [step for step, _ in options.schedule.steps] == [9600, 10800]


def test_it_refuses_a_project_in_training_and_labels_of_another_kind():
    with_a_run("anchors", photo_folder(Path("photos"), NAMES))
    before = contents("made")
    with filelock.FileLock("made/made-backup/.lock"), pytest.raises(jaxnet.JaxnetError, match="is running"):
        jaxnet.add_to_project("made", photo_folder(Path("more"), ["dog"], first=10))
    with pytest.raises(jaxnet.JaxnetError, match="has no boxes"):
        jaxnet.add_to_project("made", labelled_folder("classes", Path("sorted")))
    assert contents("made") == before


@pytest.mark.parametrize("failing_move", [1, 6, 12])
def test_a_failure_half_way_changes_nothing(failing_move, monkeypatch):
    with_a_run("anchors", photo_folder(Path("photos"), NAMES))
    before = contents("made")
    moves = []
    real_move = shutil.move

    def move(source, target):
        moves.append(source)
        if len(moves) == failing_move:
            raise OSError(28, "No space left on device")
        real_move(source, target)

    monkeypatch.setattr(shutil, "move", move)
    with pytest.raises(jaxnet.JaxnetError, match="No space"):
        jaxnet.add_to_project("made", photo_folder(Path("more"), ["dog"], first=10))
    assert contents("made") == before


@pytest.mark.slow
def test_training_simply_starts_again():
    jaxnet.new_project(photo_folder(Path("photos"), NAMES), "made", *pretrained("anchors", Path()), epochs=1)
    assert main(["train", "made", "--devices=1"]) == 0
    assert main(["add", "made", str(photo_folder(Path("more"), ["dog"], first=10))]) == 0
    assert main(["train", "made", "--devices=1"]) == 0
    finals = sorted(path.as_posix() for path in Path("made").rglob("*_final.weights"))
    assert finals == ["made/earlier-1/made-backup/made_final.weights", "made/made-backup/made_final.weights"]


def labels_of(data, split):
    data = read_data(data)
    dataset = read_split(data, split, LabelRequirements(None, None, boxes=True))
    return {int(Path(dataset.images.name(n)).stem): dataset.labels[n] for n in range(len(dataset))}


def test_corrected_labels_replace_the_old_ones_which_each_earlier_run_keeps():
    project = with_a_run("anchors", photo_folder(Path("photos"), NAMES))
    old_valid = set(labels_of(project.data, "valid"))
    jaxnet.add_to_project("made", photo_folder(Path("more"), NAMES, count=1, first=10))
    for side in (0.25, 0.75):
        jaxnet.add_to_project("made", photo_folder(Path("fixed"), NAMES, box_side=side))
    for run, side in (("earlier-1", 0.5), ("earlier-2", 0.5), ("earlier-3", 0.25), ("", 0.75)):
        valid = labels_of(Path("made", run, "made.data"), "valid")
        assert {number: each.sides[0, 0] for number, each in valid.items()} == dict.fromkeys(old_valid, side)
    assert len(list(Path("made").glob("made-*/*.png"))) == 11


def test_a_correction_is_known_after_a_tool_has_renamed_and_compressed_its_image():
    project = jaxnet.new_project(photo_folder(Path("photos"), NAMES), "made")
    photo_folder(Path("fixed"), NAMES, count=1, box_side=0.25)
    Image.open("fixed/0.png").save("fixed/0_png.rf.1f2e.jpg", quality=90)
    Path("fixed/0.png").unlink()
    Path("fixed/0.txt").rename("fixed/0_png.rf.1f2e.txt")
    jaxnet.add_to_project("made", "fixed")
    _, splits = project_content(project.data)
    sides = sorted(box[3] for split in splits.values() for boxes in split.values() for box in boxes)
    assert sides == [0.25] + [0.5] * 9


def test_labels_of_a_new_class_alone_join_an_images_old_ones():
    project = jaxnet.new_project(photo_folder(Path("photos"), NAMES), "made")
    for _ in range(2):
        jaxnet.add_to_project("made", photo_folder(Path("dogs"), ["dog"], count=2, box_side=0.1))
    labels = labels_of(project.data, "train") | labels_of(project.data, "valid")
    assert [sorted(labels[number].class_ids) for number in range(3)] == [[0, 3], [1, 3], [2]]
    assert not Path("made/earlier-2").exists()


def test_edited_copies_join_the_side_of_their_photo():
    photo_folder(Path("photos"), NAMES)
    photo_folder(Path("more"), NAMES, first=10)
    for number in range(10):
        photo = Image.fromarray(generated_photo(number))
        photo.save(f"photos/{number}.png")
        ImageOps.mirror(photo).rotate(10).save(f"more/{number + 10}.png")
    project = jaxnet.new_project("photos", "made")
    old_valid = set(labels_of(project.data, "valid"))
    jaxnet.add_to_project("made", "more")
    assert set(labels_of(project.data, "valid")) == old_valid | {number + 10 for number in old_valid}


def test_backgrounds_are_added_and_unassigned_train_is_honoured():
    project = jaxnet.new_project(photo_folder(Path("photos"), NAMES), "made")
    old_valid = set(labels_of(project.data, "valid"))
    for file in list(photo_folder(Path("empty"), NAMES, first=10).glob("*.txt")):
        file.unlink()
    with pytest.raises(jaxnet.JaxnetError, match="--unlabelled background"):
        jaxnet.add_to_project("made", "empty")
    jaxnet.add_to_project("made", "empty", unlabelled="background", unassigned="train")
    train = labels_of(project.data, "train")
    assert [number for number, each in train.items() if not len(each)] == list(range(10, 20))
    assert set(labels_of(project.data, "valid")) == old_valid


def test_letters_and_grades_keep_their_spelling():
    project = jaxnet.new_project(photo_folder(Path("photos"), ["A", "B"]), "made")
    jaxnet.add_to_project("made", photo_folder(Path("more"), ["a", "B-"], first=10))
    assert read_data(project.data).class_names(4) == ("A", "B", "a", "B-")


@pytest.mark.parametrize("has_test", [False, True])
def test_a_test_split_is_kept_and_grows(has_test):
    for folder, first in (("photos", 0), ("more", 20)):
        photo_folder(Path(folder, "train"), NAMES, count=3, first=first)
        photo_folder(Path(folder, "valid"), NAMES, count=3, first=first + 3)
        if has_test or folder == "more":
            photo_folder(Path(folder, "test"), NAMES, count=1, first=first + 6)
    project = jaxnet.new_project("photos", "made")
    jaxnet.add_to_project("made", "more")
    assert "test = made-test.txt" in project.data.read_text().splitlines()
    assert set(labels_of(project.data, "test")) == ({6, 26} if has_test else {26})
    jaxnet.add_to_project("made", photo_folder(Path("last"), NAMES, first=40))
    assert Path("made/earlier-2/made-test.txt").read_text() == Path("made/made-test.txt").read_text()
