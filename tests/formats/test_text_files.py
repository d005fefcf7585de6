"""Files as people really save them give the clean file's result."""

from pathlib import Path

import pytest

import jaxnet
from jaxnet.formats.datafile import read_data, read_list, read_names
from jaxnet.formats.labels import read_labels

ANY_FILE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "indented": lambda text: text.replace("\n", " \n  "),
    "no last newline": str.rstrip,
}
KEYED = ANY_FILE | {
    "title": lambda text: "My project\n" + text,
    "spaces": lambda text: text.replace("=", " \t= "),
    "comments": lambda text: "# a\n; b\n" + text.replace("\n", " # note\n"),
    "quotes": lambda text: text.replace("=leaky", '="leaky"').replace("train.txt", "'train.txt'"),
    "upper-case keys": lambda text: text.replace("classes", "Classes").replace("[yolo]", "[YOLO]"),
}
LABELS = ANY_FILE | {
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "decimal commas": lambda text: text.replace(".", ",").replace(" ", ";"),
    "header": lambda text: "class x y w h\n" + text,
    "numpy": lambda text: "\n".join(
        " ".join(f"{float(n):.18e}" for n in row.split()) for row in text.splitlines()
    ),
}
LISTS = ANY_FILE | {
    "backslashes": lambda text: text.replace("/", "\\"),
    "upper-case extensions": lambda text: text.replace(".png", ".PNG"),
    "joined files": lambda text: "\ufeff" + text.replace("\nobj/c", "\n\ufeffobj/c"),
}
READERS = {
    "net.cfg": (jaxnet.read_cfg, KEYED),
    "obj.data": (lambda path: (read_data(path).path("train"), read_data(path).class_names(2)), KEYED),
    "obj.names": (lambda path: read_names(path, 2), ANY_FILE),
    "train.txt": (read_list, LISTS),
    "obj/a.txt": (lambda path: read_labels(path, 2).rows.tolist(), LABELS),
}


@pytest.mark.parametrize(
    ("name", "way"), [(name, way) for name, (_, ways) in READERS.items() for way in ways]
)
def test_saved_another_way(project, name, way):
    read, ways = READERS[name]
    path = Path(name)
    clean = read(path)
    path.write_bytes(ways[way](path.read_text()).encode())
    assert read(path) == clean


@pytest.mark.parametrize("name", READERS)
def test_utf16_is_named(project, name):
    Path(name).write_text(Path(name).read_text(), "utf-16")
    read, _ = READERS[name]
    with pytest.raises(jaxnet.JaxnetError, match="save it as UTF-8"):
        read(Path(name))


@pytest.mark.parametrize("written", ['"2"', "'2'"])
def test_a_count_may_be_quoted(tmp_path, written):
    (tmp_path / "a.data").write_text(f"classes = {written}\n")
    assert read_data(tmp_path / "a.data").classes == 2


def test_paths_are_found_from_another_folder(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    assert read_list(read_data("project/obj.data").path("train"))[0] == "project/obj/a.png"
