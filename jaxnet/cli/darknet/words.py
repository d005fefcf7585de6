"""Darknet's way of reading a command: flags with one dash, anywhere among the other words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jaxnet
from jaxnet.errors import JaxnetError, did_you_mean
from jaxnet.formats.cfg import ALEXEYAB
from jaxnet.formats.datafile import read_data

if TYPE_CHECKING:
    from jaxnet.network.model import Model

# A flag's default gives its type, and a switch is False. Those with two dashes are jaxnet's own.
Flags = Mapping[str, Any]
COMMON: Flags = {"-i": -1, "-gpus": "", "-nogpu": False, "-dont_show": False, "-clear": False} | {
    "--dialect": ALEXEYAB,
    "--precision": "auto",
    "--set": "",
    "--steps": -1,
    "--seed": 0,
}


@dataclass(frozen=True)
class Command:
    """`usage` names the words that it takes, with those that may be left out in brackets."""

    usage: str
    run: Callable[["Words"], int | None]
    flags: Flags


@dataclass(frozen=True)
class Words:
    """Index it by a flag or by a word of the usage. A word that was left out is None."""

    values: Mapping[str, Any]
    overrides: Mapping[str, str]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def devices(self) -> int | None:
        return len(self["-gpus"].split(",")) if self["-gpus"] else None

    def model(self, partial: bool = False, **overrides: object) -> "Model":
        """With the class names of DATA, unless it is to be trained."""
        import jax

        if self["-nogpu"]:
            jax.config.update("jax_platforms", "cpu")
        elif self["-gpus"] or self["-i"] >= 0:
            jax.config.update("jax_cuda_visible_devices", self["-gpus"] or str(self["-i"]))
        model = jaxnet.load(
            self["CFG"],
            self["WEIGHTS"],
            precision=self["--precision"],
            dialect=self["--dialect"].lower(),
            partial=partial,
            seed=self["--seed"],
            overrides={**overrides, **self.overrides},
        )
        if partial or not self.values.get("DATA"):
            return model
        return replace(model, names=read_data(self["DATA"]).class_names(model.spec.named_classes))


def parse(argv: Sequence[str], family: str, commands: Mapping[str, Command]) -> tuple[Command, Words]:
    """As in Darknet, each command of a family takes the flags of all."""
    known = dict(COMMON) | {flag: x for command in commands.values() for flag, x in command.flags.items()}
    values, overrides, plain, remaining = (
        dict(known),
        dict[str, str](),
        [],
        iter(word.rstrip("\r") for word in argv),
    )
    for word in remaining:
        if not word.startswith("-"):
            plain.append(word)
        elif word not in known:
            raise JaxnetError(f"{family} has no {word} in jaxnet{did_you_mean(word, known)}; leave it out")
        elif known[word] is False:
            values[word] = True
        else:
            try:
                values[word] = type(known[word])(next(remaining))
            except (StopIteration, ValueError):
                wanted = {int: "a whole number", float: "a number"}.get(type(known[word]), "a value")
                raise JaxnetError(f"{word} needs {wanted} after it") from None
            if word == "--set":
                overrides.update([values[word].partition("=")[::2]])
    plain.remove(family)
    name = "" if "" in commands or not plain else plain.pop(0)
    if name not in commands:
        cause = f"has no command {name!r} in jaxnet" if name else "needs a command"
        raise JaxnetError(f"{family} {cause}; use one of {', '.join(commands)}")
    command = commands[name]
    places = command.usage.split()
    if not sum("[" not in place for place in places) <= len(plain) <= len(places):
        raise JaxnetError(f"expected: {' '.join(['jaxnet', family, *name.split(), *places])}")
    given = dict.fromkeys(names := [place.strip("[]") for place in places]) | dict(
        zip(names, plain, strict=False)
    )
    return command, Words(values | given, overrides)
