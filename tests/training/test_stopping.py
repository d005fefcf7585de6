"""Whatever stops or hinders a run, the updates so far are saved."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import jax
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.training import parallel_step
from tests.support import random_batches
from tests.training.support import content, fit, history

# Native code that, like XLA's compiler, lets Python handle no signal until it returns.
ENDLESS_COMPILER = """
import hashlib, signal, sys
from unittest.mock import Mock
from jaxnet.cli.main import main
from jaxnet.training.parallel_step import ParallelStep
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with Ctrl-C ignored
def compile_for_ever(*arguments):
    print("compiling", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
ParallelStep.mapped = Mock(lower=Mock(return_value=Mock(compile=compile_for_ever)))
sys.exit(main())
"""


def saved_iteration(folder="run"):
    return jaxnet.load("net.cfg", f"{folder}/net_last.weights").iteration


@pytest.mark.parametrize(("at", "error"), [(1, ZeroDivisionError), (3, SystemExit), (6, ZeroDivisionError)])
def test_an_exception_in_on_update_is_raised_after_a_save(start, at, error):
    reported = []

    def fail(update):
        reported.append(update.iteration)
        if update.iteration == at:
            raise error

    with pytest.raises(error):
        fit(start, 6, on_update=fail)
    assert reported[-1] == at
    assert at <= saved_iteration() == len(history()) <= at + 2
    assert Path("run/net_final.weights").exists() == (at == 6)


def test_a_fault_in_the_users_batches_is_raised_after_a_save(start):
    def batches():
        yield from random_batches(start.spec, 2)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        fit(start, data=batches())
    assert saved_iteration() == 2
    with pytest.raises(jaxnet.JaxnetError, match="batch 3 of the data"):
        fit(start, data=[*random_batches(start.spec, 2), None])
    assert saved_iteration() == 4


def test_a_closed_terminal_saves_and_a_run_under_nohup_goes_on(start, monkeypatch, request):
    usual = signal.getsignal(signal.SIGHUP)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, usual))
    raised_again = []
    monkeypatch.setattr(signal, "raise_signal", raised_again.append)  # which would end this process

    def hang_up(update):
        if update.iteration == 1:
            signal.pthread_kill(threading.get_ident(), signal.SIGHUP)

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert fit(start, 3, "nohup", on_update=hang_up).iteration == 3
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    fit(start, 3, on_update=hang_up)
    assert (saved_iteration(), raised_again) == (1, [signal.SIGHUP])


@pytest.mark.filterwarnings("ignore:.*a batch of 4")
@pytest.mark.parametrize("updates_before", [0, 2])
def test_ctrl_c_does_not_wait_for_the_compiler(start, monkeypatch, updates_before):
    batches = random_batches(start.spec, 3)
    released = threading.Event()
    finished = threading.Event()

    def compile_until_released(options):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait(10)
        finished.set()

    def batches_that_need_a_new_step():
        yield from batches[:updates_before]
        lowered = Mock(compile=compile_until_released)
        monkeypatch.setattr(parallel_step.ParallelStep, "mapped", Mock(lower=Mock(return_value=lowered)))
        monkeypatch.setattr(parallel_step, "_programs_of", lambda step: {})
        yield tuple(array[:4] for array in batches[-1])

    with pytest.raises(KeyboardInterrupt):
        fit(start, data=batches_that_need_a_new_step())
    assert not finished.is_set()
    released.set()
    if updates_before:
        assert saved_iteration() == updates_before
    else:
        assert content("run") == {}


@pytest.mark.slow  # a new process
def test_the_command_exits_while_the_compiler_is_at_work(project):
    words = "train --cfg net.cfg --weights net.weights --data obj.data --devices 1"
    command = [sys.executable, "-c", ENDLESS_COMPILER, *words.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "compiling\n" in process.stdout
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(10) == 130
        finally:
            process.kill()


@pytest.fixture
def held(monkeypatch):
    """The names of files that, as under Excel on Windows, can be read but not written, moved or replaced."""
    names = set()

    def guard(method, is_refused):
        real = getattr(Path, method)

        def guarded(path, *arguments, **options):
            if is_refused(path, *arguments):
                raise PermissionError(13, "Permission denied")
            return real(path, *arguments, **options)

        monkeypatch.setattr(Path, method, guarded)

    guard("open", lambda path, mode="r", *rest: path.name in names and "r" not in mode)
    guard("replace", lambda path, target: Path(target).name in names)
    guard("rename", lambda path, target: path.name in names)
    return names


def test_a_history_that_is_held_for_a_while_catches_up(start, held):
    def hold_for_the_second_save(update):
        held.clear()
        if update.iteration == 4:
            held.add("history.csv")

    with pytest.warns(jaxnet.JaxnetWarning, match=r"weights are saved.*history.csv: cannot write"):
        fit(start, 6, save_every=2, on_update=hold_for_the_second_save)
    assert [row["iteration"] for row in history()] == list("123456")


@pytest.mark.parametrize("clear", [False, True])
def test_a_history_that_is_held_to_the_end_costs_no_weights_and_no_rows(start, held, capsys, clear):
    fit(start, 2)
    earlier = Path("run/history.csv").read_bytes()
    held.add("history.csv")
    words = "train --cfg net.cfg --weights net.weights --data obj.data --devices 1 --out run --steps 3"
    assert main(words.split() + ["--clear"] * clear) == 0
    iterations = "123" if clear else "345"
    assert saved_iteration() == int(iterations[-1])
    _, *rows = Path("run/history-2.csv").read_text().splitlines()
    assert [row[0] for row in rows] == list(iterations)
    assert Path("run/earlier-1/history.csv" if clear else "run/history.csv").read_bytes() == earlier
    output, errors = capsys.readouterr()
    assert "history-2.csv: has the latest rows" in errors
    assert "Final:" not in output  # which would be the earlier call's score


def test_a_chart_that_cannot_be_written_stops_nothing(start, monkeypatch):
    def refuse(columns, title, path):
        raise jaxnet.JaxnetError("cannot write", path)

    monkeypatch.setattr("jaxnet.training.chart.draw_chart", refuse)
    with pytest.warns(jaxnet.JaxnetWarning, match="not the chart"):
        assert fit(start, 3, save_every=1).iteration == saved_iteration() == 3


@pytest.mark.parametrize("device", ["/dev/nvidiactl", "/dev/dxg"])
def test_an_unused_card_draws_a_warning(start, monkeypatch, device):
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: path == device or exists(path))
    fit(start, 0, out=None)  # the suite has chosen the CPU
    monkeypatch.setattr(type(jax.config), "values", jax.config.values | {"jax_platforms": None})
    with pytest.warns(jaxnet.JaxnetWarning, match=r"JAX runs on the CPU.*cuda12"):
        fit(start, 0, out=None)
