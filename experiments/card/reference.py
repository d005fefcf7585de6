"""Part 1: does the card compute the right numbers? Darknet's recorded cases, and a pretrained net's AP."""

import re
import signal
import sys

from experiments.card.kit import CHECKOUT, COCO, PRETRAINED, copy_some
from experiments.card.trial import Process, Trial, coco_ap, code_block, table

_TESTS = (
    "tests/test_reference.py::test_three_updates",
    "tests/test_reference.py::test_forward_pass",
    "tests/test_reference.py::test_boxes_and_every_kind_of_nms",
    "tests/network/test_inference.py::test_folded_weights_give_the_plain_outputs",
)
_REHEARSED_TESTS = "fwd_conv_bn] or fwd_yolo] or train_bn]"
_REHEARSED_PHOTOS = 2
_MOST_AP_OFF = {"float32": 0.001, "auto": 0.005}  # from the CPU's
_BYTES_FOR_A_WORKER = 3 * 2**30
_SECONDS_BETWEEN_WRITES = 2
_SECONDS_FOR_SUMMARY = 10  # that pytest gets after an interrupt
_MOST_LINES = 200


def run(trial: Trial) -> None:
    pytest = _start_tests(trial)
    try:
        _score_pretrained(trial)
        while (
            trial.seconds_left() > _SECONDS_FOR_SUMMARY and pytest.exit_code(_SECONDS_BETWEEN_WRITES) is None
        ):
            _report_tests(trial, pytest)
        pytest.signal(signal.SIGINT)
        trial.succeeds(pytest)
    finally:
        _report_tests(trial, pytest)


def _start_tests(trial: Trial) -> Process:
    words = ["pytest", "--accelerator", "-v", "--tb=short", "--show-capture=no", "-W", "default"]
    words += ["-p", "no:cacheprovider", "-p", "xdist.plugin"]
    if trial.rehearses:
        words += ["-k", _REHEARSED_TESTS]
    else:
        workers = min(trial.machine.cores, int(trial.machine.memory_bytes // _BYTES_FOR_A_WORKER))
        words += ["-n", str(workers), "--dist", "worksteal"]
    # Any other plugin that the machine happens to have could fail or warn.
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "160"}
    return trial.start("The reference cases", [*trial.python, *words, *_TESTS], CHECKOUT, **variables)


def _report_tests(trial: Trial, pytest: Process) -> None:
    """The count of tests that have passed so far, the first failures, and the list of all at the end."""
    text = pytest.output()
    is_started_line = re.compile(r"tests/\S+::\S+ *").fullmatch
    lines = [
        line for line in text.splitlines() if line and "PASSED" not in line and not is_started_line(line)
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["[...]"]
    summary = f"{text.count('PASSED')} passed in float32.\n\n" + code_block("\n".join(lines))
    trial.report.set("Reference cases", summary)


def _score_pretrained(trial: Trial) -> None:
    photos = COCO
    if trial.rehearses:
        photos = trial.scratch / "coco"
        copy_some(COCO, photos, _REHEARSED_PHOTOS)
    method = f"On the first {len(list(photos.rglob('*.jpg')))} photos of the COCO sample."
    aps: dict[tuple[str, str], float] = {}
    for device, precision in (("CPU", "float32"), ("card", "float32"), ("card", "auto")):
        name = f"YOLOX-Nano on the {device} under {precision}"
        scores = trial.scratch / f"{device}-{precision}.json"
        words = ["evaluate", "--model", PRETRAINED, "--data", "coco.data", "--precision", precision]
        words += ["--json", scores]
        if trial.rehearses:
            words += ["--set", "width=128", "--set", "height=128"]
        if device == "CPU":
            process = trial.start(name, [sys.executable, "-m", "jaxnet", *words], photos, JAX_PLATFORMS="cpu")
        else:
            process = trial.jaxnet(name, words, photos)
        if not trial.succeeds(process):
            continue
        ap = aps[device, precision] = coco_ap(scores)
        rows = [[*setting, f"{each:.4f}"] for setting, each in aps.items()]
        trial.report.set(
            "Pretrained YOLOX-Nano", f"{table(('On', 'Precision', 'COCO AP'), rows)}\n\n{method}"
        )
        trial.require_close(name, abs(ap - aps.get(("CPU", "float32"), ap)), _MOST_AP_OFF[precision])
        if process.lines_with("not finite"):
            trial.report.add_failure(name, "it had to compute in float32", process.output())
