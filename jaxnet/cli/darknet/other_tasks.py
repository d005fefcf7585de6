"""Darknet's commands for the nets that are no detectors."""

import sys
from functools import partial
from typing import cast

import jaxnet
from jaxnet import compat
from jaxnet.cli import predict
from jaxnet.cli.darknet import training
from jaxnet.cli.darknet.arguments import Command, DarknetArguments
from jaxnet.cli.darknet.detector import image_paths
from jaxnet.cli.output import FAILED, Failures
from jaxnet.errors import printable

_TOPK_EPOCHS = 4  # between two scores of `classifier train -topk`
_TEST_ANSWERS = 10


def _task_data(arguments: DarknetArguments, task: str, split: str) -> "compat.DataFile":
    samples = arguments.get("MOVES") or arguments.get("-file")
    return compat.task_data(task, split, arguments["CFG"], arguments.get("DATA"), samples)


def _train(arguments: DarknetArguments, task: str) -> None:
    score_epochs = _TOPK_EPOCHS if arguments.get("-topk") else 0
    training.train(arguments, _task_data(arguments, task, "train"), score_epochs)


def _validate_classifier(arguments: DarknetArguments, crops: int) -> None:
    model = arguments.load_model()
    data = _task_data(arguments, "classes", "valid")
    images, scores = compat.validate(model, data, arguments.devices, crops)
    top = compat.top_count(data)
    last_index = images - 1  # Darknet prints a line for each image, and this is its last
    print(f"{last_index}: top 1: {scores['top1']:f}, top {top}: {scores[f'top{top}']:f}")


def _validate_go(arguments: DarknetArguments) -> None:
    model = arguments.load_model()
    positions, scores = compat.validate(
        model, _task_data(arguments, "go", "valid"), arguments.devices, crops=1
    )
    last_index = positions - 1
    print(f"{last_index} Accuracy {scores['top1']:f}")


def _classify(arguments: DarknetArguments) -> int:
    model = arguments.load_model()
    top = arguments["-t"] or compat.top_count(compat.read_darknet_data(arguments["DATA"]))
    failures = Failures()
    for path in image_paths(arguments["IMAGE"]):
        with failures.of_source(path):
            for name, score in cast("list[tuple[str, float]]", jaxnet.predict(model, path, top=top)):
                line = f"{100 * score:5.2f}%: {name}" if compat.is_pjreddie(model) else f"{name}: {score:f}"
                print(printable(line), flush=True)
    return failures.exit_code


def _test(arguments: DarknetArguments) -> int:
    model = arguments.load_model()
    data = arguments.get("DATA") or compat.data_beside(arguments["CFG"])
    failures = Failures()
    for path in image_paths(arguments["IMAGE"]):
        with failures.of_source(path):
            (saved,) = jaxnet.save_predictions(
                model, path, top=_TEST_ANSWERS, data=data, on_source=predict.print_prediction
            )
            if saved.error:
                failures.exit_code = FAILED
    return failures.exit_code


def _generate(arguments: DarknetArguments) -> None:
    model = arguments.load_model()
    prompt = arguments["-seed"]
    text = jaxnet.generate(
        model, prompt, arguments["-len"], temperature=arguments["-temp"], seed=arguments["-srand"]
    )
    predict.print_text(text)


def _score_text(arguments: DarknetArguments) -> None:
    characters, bits = compat.score_text(arguments.load_model(), sys.stdin.buffer)
    print(f"{characters} BPC: {bits:4.4f}   Perplexity: {2**bits:4.4f}")


def _play_go(arguments: DarknetArguments) -> None:
    engine = compat.go_engine(arguments.load_model())
    for line in sys.stdin:
        print(engine.answer(line), end="", flush=True)
        if engine.done:
            break


def _image_commands(task: str) -> dict[str, Command]:
    return {
        "train": Command("CFG [WEIGHTS]", partial(_train, task=task), {"-file": ""}),
        "test": Command("CFG WEIGHTS [IMAGE]", _test),
    }


FAMILIES = {
    "classifier": {
        "train": Command(
            "DATA CFG [WEIGHTS]", partial(_train, task="classes"), {"-topk": False, "-show_imgs": False}
        ),
        "valid": Command("DATA CFG WEIGHTS", partial(_validate_classifier, crops=1)),
        "valid10": Command("DATA CFG WEIGHTS", partial(_validate_classifier, crops=10)),
        "predict": Command("DATA CFG WEIGHTS [IMAGE]", _classify, {"-t": 0}),
    },
    "rnn": {
        "train": Command("CFG [WEIGHTS]", partial(_train, task="text"), {"-file": ""}),
        "valid": Command("CFG WEIGHTS", _score_text),
        "generate": Command(
            "CFG WEIGHTS", _generate, {"-seed": "\n\n", "-len": 1000, "-temp": 0.7, "-srand": 0}
        ),
    },
    "go": {
        "train": Command("CFG [WEIGHTS] [MOVES]", partial(_train, task="go"), {"-file": ""}),
        "valid": Command("CFG WEIGHTS [MOVES]", _validate_go),
        "engine": Command("CFG WEIGHTS", _play_go),
    },
    "segmenter": {
        "train": Command("DATA CFG [WEIGHTS]", partial(_train, task="masks")),
        "test": Command("DATA CFG WEIGHTS [IMAGE]", _test),
    },
    "tag": _image_commands("tags"),
    "captcha": _image_commands("captcha"),
    "super": _image_commands("super"),
    "writing": _image_commands("writing"),
}
