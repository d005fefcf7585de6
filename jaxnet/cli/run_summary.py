"""The end of a training: its scores, its weights, and what to type next."""

import argparse
import shlex

import jaxnet
from jaxnet import api
from jaxnet.errors import printable


def print_summary(trained: "jaxnet.Model", files: "api.TrainingFiles", arguments: argparse.Namespace) -> None:
    where = " on host 0" if arguments.hosts else ""
    final_weights = files.run_weights("final")
    print(f"The weights of iteration {trained.iteration} are in {printable(final_weights)}{where}")
    record = jaxnet.RunRecord.read(files.out)
    if record and record.latest and record.latest.iteration == trained.iteration:
        print(f"Final: {record.latest}")
        print(f"Best:  {record.best}, in {printable(files.run_weights('best'))}")
    if final_weights.exists():  # the other hosts have no files
        _print_next_commands(trained, files, arguments)


def _print_next_commands(
    trained: "jaxnet.Model", files: "api.TrainingFiles", arguments: argparse.Namespace
) -> None:
    project = files.project()
    if project:
        words = ["--model", str(project)]
    else:
        best_weights = files.run_weights("best")
        weights = best_weights if best_weights.exists() else files.run_weights("final")
        words = ["--cfg", str(files.cfg), "--weights", str(weights), "--data", str(files.data)]
    if arguments.dialect != api.DEFAULT_DIALECT:
        words += ["--dialect", arguments.dialect]
    for key, value in arguments.set:
        words += ["--set", f"{key}={value}"]
    model_flags = printable(shlex.join(words))
    print("Next, try it:")
    if trained.spec.detectors:
        report = printable(shlex.quote(str((project or files.out) / "report")))
        print(f"    jaxnet evaluate {model_flags} --report {report}")
        print(f"    jaxnet detect {model_flags} PHOTO")
    else:
        print(f"    jaxnet evaluate {model_flags}")
