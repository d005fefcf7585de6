"""Files as people really save them give the clean file's result."""

from pathlib import Path

import numpy as np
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
READERS = {
    "net.cfg": (jaxnet.read_cfg, KEYED),
    "obj.data": (lambda path: (read_data(path).path("train"), read_data(path).class_names(2)), KEYED),
    "obj.names": (lambda path: read_names(path, 2), ANY_FILE),
    "train.txt": (read_list, ANY_FILE | {"backslashes": lambda text: text.replace("/", "\\")}),
    "obj/a.txt": (lambda path: read_labels(path, 2).tolist(), LABELS),
}


@pytest.mark.parametrize(
    ("name", "way"), [(name, way) for name, (_, ways) in READERS.items() for way in ways]
)
def test_saved_another_way(project, name, way):
    (read, ways), path = READERS[name], Path(name)
    clean = read(path)
    path.write_bytes(ways[way](path.read_text()).encode())
    assert read(path) == clean


@pytest.mark.parametrize("name", READERS)
def test_utf16_is_named(project, name):
    Path(name).write_text(Path(name).read_text(), "utf-16")
    with pytest.raises(jaxnet.JaxnetError, match="save it as UTF-8"):
        READERS[name][0](Path(name))


@pytest.mark.parametrize("name", READERS)
@pytest.mark.filterwarnings("ignore::jaxnet.JaxnetWarning")
def test_a_mutated_file_is_read_or_refused(project, name):
    rng, path, refused = np.random.default_rng(0), Path(name), 0
    clean = path.read_bytes()
    for _ in range(150):
        content = bytearray(clean)
        for position in rng.integers(len(content), size=2):
            content[position] = rng.choice(list(b"0-9=,.[]e# \n\xff"))
        path.write_bytes(content)
        try:
            READERS[name][0](path)
        except jaxnet.JaxnetError as error:
            assert error.file
            refused += 1
    assert refused


def test_paths_are_found_from_another_folder(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    assert read_list(read_data("project/obj.data").path("train"))[0] == "project/obj/a.png"
