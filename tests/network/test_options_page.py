"""`docs/layers.md` says what the code does with each key, and no key of either fork is without a verdict."""

import pytest

import jaxnet
from jaxnet.formats.cfg import DIALECTS, Verdict
from jaxnet.layers.activations import ACTIVATIONS
from jaxnet.layers.base import KINDS
from tests.layers.samples import NET, SAMPLES
from tests.support import ROOT

PAGE = (ROOT / "docs" / "layers.md").read_text()
MARKS = {DIALECTS: "", DIALECTS[:1]: "ᴬ", DIALECTS[1:]: "ᴾ"}
# What the two parser.c files ask each section for.
DARKNET_KEYS = dict(
    line.split(": ") for line in (ROOT / "tests" / "fixtures" / "darknet-keys.txt").read_text().splitlines()
)


@pytest.fixture
def verdicts(write_cfg):
    """Row title to key to verdict and the dialects that have it."""
    rows = {}
    for kind, words in {"net": "[avgpool]", **SAMPLES}.items():
        for dialect in KINDS[kind].dialects if kind in KINDS else DIALECTS:
            foreign = (
                " ".join(keys for fork, keys in KINDS[kind].fork_keys.items() if fork != dialect).split()
                if kind in KINDS
                else []
            )
            own = " ".join(word for word in words.split() if word.partition("=")[0] not in foreign)
            section = jaxnet.read_cfg(write_cfg(f"{NET} {own}"), dialect).sections[-1 if kind in KINDS else 0]
            for key, verdict in section.verdicts.items():
                if key not in section.foreign:
                    rows.setdefault(kind, {}).setdefault(key, (verdict, []))[1].append(dialect)
    return rows


def table_row(kind, keys):
    names = " ".join(f"`[{name}]`" for name, cls in KINDS.items() if cls.kind == kind) or kind
    forks = KINDS[kind].dialects if kind in KINDS else DIALECTS
    cells = [
        " ".join(
            f"`{key}`{MARKS[tuple(having)] * (tuple(having) != forks)}"
            for key, (v, having) in sorted(keys.items())
            if v == verdict
        )
        for verdict in Verdict
    ]
    return "| " + " | ".join([names + MARKS[forks], *cells]) + " |"


def test_the_table_equals_the_code(verdicts):
    common = verdicts["avgpool"]
    rows = [table_row("`[net]`", verdicts.pop("net")), table_row("Any layer", common)]
    rows += [
        table_row(kind, {k: v for k, v in keys.items() if k not in common}) for kind, keys in verdicts.items()
    ]
    assert "\n".join(rows) + "\n\n" in PAGE, "the table should be:\n" + "\n".join(rows)
    assert all(f"`{name}`" in PAGE for name in ACTIVATIONS)


def test_every_key_that_darknet_parses_has_a_verdict(verdicts):
    for kind, keys in DARKNET_KEYS.items():
        assert set(keys.split()) <= set(verdicts[kind]), kind


@pytest.mark.parametrize("kind", ["conv_lstm", "history", "iseg"])
def test_unbuilt_layers_are_refused_by_name(write_cfg, kind):
    with pytest.raises(
        jaxnet.JaxnetError, match=rf"\[{kind}\] is a Darknet layer that jaxnet does not implement"
    ):
        jaxnet.read_cfg(write_cfg(f"{NET} [{kind}]"))
