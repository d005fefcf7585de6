"""The table of Darknet's commands, in families such as `detector`, and the choice among them."""

from collections.abc import Mapping, Sequence

from jaxnet.cli.darknet import detector, other_tasks, training
from jaxnet.cli.darknet.arguments import COMMON_FLAGS, Command, is_switch, parse

FAMILIES = {
    "detector": {
        "train": Command("DATA CFG [WEIGHTS]", training.train_detector, training.DETECTOR_FLAGS),
        "test": Command("DATA CFG WEIGHTS [IMAGE]", detector.test, detector.TEST_FLAGS),
        "demo": Command("DATA CFG WEIGHTS [VIDEO]", detector.demo, detector.DEMO_FLAGS),
        "map": Command("DATA CFG WEIGHTS", detector.mean_ap, detector.MAP_FLAGS),
        "valid": Command("DATA CFG WEIGHTS", detector.valid),
        "calc_anchors": Command("DATA", detector.calc_anchors, detector.ANCHOR_FLAGS),
    },
    "partial": {"": Command("CFG WEIGHTS OUTPUT LAYERS", training.cut_weights)},
    **other_tasks.FAMILIES,
}
# jaxnet has a `detect` of its own, which names its net with one of these flags.
_SHORT_DETECT = {"": Command("CFG WEIGHTS [IMAGE]", detector.detect, detector.DETECT_FLAGS)}
_FLAGS_OF_OWN_DETECT = ("--model", "--cfg", "--weights", "--cascade")


def family_of(argv: Sequence[str]) -> str | None:
    """The family that `argv` names, or None if it is no Darknet command. Only common flags may come first."""
    words = iter(argv)
    for word in words:
        if word not in COMMON_FLAGS:
            is_short_detect = word == "detect" and _names_cfg_by_position(argv)
            return word if word in FAMILIES or is_short_detect else None
        if not is_switch(COMMON_FLAGS[word]):
            next(words, None)  # the flag's value
    return None


def _names_cfg_by_position(argv: Sequence[str]) -> bool:
    has_cfg = any(word.lower().endswith(".cfg") for word in argv)
    return has_cfg and not any(word.startswith(_FLAGS_OF_OWN_DETECT) for word in argv)


def run(family: str, argv: Sequence[str]) -> int:
    """Runs a command of the family, and returns its exit code."""
    commands = _SHORT_DETECT if family == "detect" else FAMILIES[family]
    if "-h" in argv or "--help" in argv:
        _print_help(family, commands)
        return 0
    command, arguments = parse(argv, family, commands)
    exit_code = command.run(arguments)
    return exit_code or 0


def _print_help(family: str, commands: Mapping[str, Command]) -> None:
    for name, command in commands.items():
        flags = [f"[{flag}]" for flag in command.flags]
        print(command.synopsis(family, name), *flags)
    print("Each also takes", *COMMON_FLAGS)
