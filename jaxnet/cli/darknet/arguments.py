"""Darknet's way of reading a command: flags with one dash, anywhere among the other words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jaxnet
from jaxnet import choices, compat
from jaxnet.errors import JaxnetError, did_you_mean

# Each flag with its default, which also gives its type. A switch is False.
Flags = Mapping[str, Any]

COMMON_FLAGS: Flags = {
    "-i": -1,
    "-gpus": "",
    "-nogpu": False,
    "-dont_show": False,
    "-clear": False,
    # Those with two dashes are jaxnet's own.
    "--dialect": choices.DIALECTS[0],
    "--precision": "auto",
    "--set": "",
    "--steps": -1,
    "--seed": 0,
}
_TYPE_NAMES = {int: "a whole number", float: "a number", str: "a value"}


@dataclass(frozen=True)
class Command:
    """One of Darknet's commands. `usage` names its positional words, with the optional ones in brackets."""

    usage: str
    run: Callable[["DarknetArguments"], int | None]
    flags: Flags = field(default_factory=dict)

    def synopsis(self, family: str, name: str) -> str:
        """Such as `jaxnet detector map DATA CFG WEIGHTS`. The only command of a family has no name."""
        return " ".join(part for part in ("jaxnet", family, name, self.usage) if part)


@dataclass(frozen=True)
class DarknetArguments:
    """A parsed command line. Index it by a flag, or by a word of the usage, which is None if left out.

    Attributes:
        overrides: The keys and values of all `--set` flags.
    """

    values: Mapping[str, Any]
    overrides: Mapping[str, str]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def get(self, name: str) -> Any:
        """The value of a flag or a word, or None if this command has no such."""
        return self.values.get(name)

    @property
    def devices(self) -> int | None:
        """How many devices `-gpus` lists, or None for all."""
        return len(self["-gpus"].split(",")) if self["-gpus"] else None

    def load_model(self, partial: bool = False) -> "jaxnet.Model":
        """Sets up the devices and the process, and loads CFG and WEIGHTS. A command calls this once.

        Args:
            partial: Accepts cut weights, as training does. Otherwise the model gets the names of DATA.
        """
        compat.select_devices(self["-nogpu"], self["-gpus"], self["-i"])
        jaxnet.tune_process()
        overrides: dict[str, object] = dict(self.overrides)
        if self.get("-letter_box") and not partial:
            overrides = {"letter_box": 1, **overrides}
        return compat.load_model(
            self["CFG"],
            self["WEIGHTS"],
            None if partial else self.get("DATA"),
            precision=self["--precision"],
            dialect=self["--dialect"].lower(),
            partial=partial,
            seed=self["--seed"],
            overrides=overrides,
        )


def is_switch(default: object) -> bool:
    """Whether a flag with this default stands alone, without a value after it."""
    return default is False


def parse(
    argv: Sequence[str], family: str, commands: Mapping[str, Command]
) -> tuple[Command, DarknetArguments]:
    """Returns the command that `argv` names, and its words."""
    # As in Darknet, each command of a family takes the flags of all.
    defaults = dict(COMMON_FLAGS)
    for command in commands.values():
        defaults.update(command.flags)
    flags, positional = _split_flags(argv, family, defaults)
    positional.remove(family)

    name = ""
    if positional and "" not in commands:
        name = positional.pop(0)
    if name not in commands:
        cause = f"has no command {name!r} in jaxnet" if name else "needs a command"
        raise JaxnetError(f"{family} {cause}; use one of {', '.join(commands)}")
    command = commands[name]

    places = command.usage.split()
    required = [place for place in places if not place.startswith("[")]
    if not len(required) <= len(positional) <= len(places):
        raise JaxnetError(f"expected: {command.synopsis(family, name)}")
    values = defaults | dict(flags)
    for position, place in enumerate(places):
        values[place.strip("[]")] = positional[position] if position < len(positional) else None
    overrides = {}
    for flag, setting in flags:
        if flag == "--set":
            key, _, value = setting.partition("=")
            overrides[key] = value
    return command, DarknetArguments(values, overrides)


def _split_flags(
    argv: Sequence[str], family: str, defaults: Flags
) -> tuple[list[tuple[str, Any]], list[str]]:
    """Returns the given flags with their values, and the other words."""
    flags: list[tuple[str, Any]] = []
    positional = []
    remaining = (word.rstrip("\r") for word in argv)  # a script from Windows ends its lines so
    for word in remaining:
        if not word.startswith("-"):
            positional.append(word)
        elif word not in defaults:
            word = word.partition("://")[0]  # a camera's password may follow
            raise JaxnetError(f"{family} has no {word} in jaxnet{did_you_mean(word, defaults)}; leave it out")
        elif is_switch(defaults[word]):
            flags.append((word, True))
        else:
            value_type = type(defaults[word])
            try:
                flags.append((word, value_type(next(remaining))))
            except (StopIteration, ValueError):
                raise JaxnetError(f"{word} needs {_TYPE_NAMES[value_type]} after it") from None
    return flags, positional
