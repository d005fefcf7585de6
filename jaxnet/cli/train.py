"""Train a cfg, or go on with an interrupted run."""

import argparse
import itertools
from pathlib import Path

import jaxnet
from jaxnet.cli import flags, hosts, profile
from jaxnet.data.demo import write_demo
from jaxnet.errors import JaxnetError
from jaxnet.formats.cfg import find_cfg
from jaxnet.formats.datafile import read_data

_PROFILED_UPDATES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_cfg(parser)
    parser.add_argument(
        "--data", type=Path, help="by default the .data beside the cfg, else a generated demo set"
    )
    parser.add_argument("--weights", type=Path, metavar="FILE", help="whole or cut weights to start from")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="by default the .data's backup, else runs/<cfg>"
    )
    parser.add_argument("--steps", type=int, metavar="N", help="stop after N more updates")
    parser.add_argument(
        "--clear", action="store_true", help="start at iteration 0; an earlier run is moved aside"
    )
    parser.add_argument(
        "--save-every", type=int, default=100, metavar="N", help="updates between saves (100)"
    )
    parser.add_argument("--cache-mb", type=float, metavar="MB", help="memory for decoded images (if all fit)")
    parser.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="a local folder for those that do not fit"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="of the loader (one for each core)")
    flags.add_order(parser)
    flags.add_devices(parser)
    flags.add_precision(parser)
    profile.add_argument(parser)
    hosts.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from jaxnet.api import require_trainable
    from jaxnet.cli.progress import showing_progress

    hosts.join(arguments)
    cfg = find_cfg(arguments.cfg)
    beside = cfg.with_suffix(".data")
    data = arguments.data or (beside if beside.is_file() else None)
    out = arguments.out or (data and read_data(data).backup) or Path("runs", cfg.stem)
    if not data:
        print(
            f"No --data was given, so this trains on the built-in demo set, kept in {out / 'demo'}",
            flush=True,
        )
    model = flags.load_model(arguments, partial=True, seed=arguments.seed)
    require_trainable(model.spec)
    if not (data or model.spec.detectors):
        raise JaxnetError("the demo set is for detectors; give this net its data with --data", cfg)
    data = data or write_demo(out / "demo", model.spec.label_classes)
    with profile.tracing(arguments.profile) as end_trace, showing_progress() as show:
        numbers = itertools.count(1)

        def on_update(update: "jaxnet.Update") -> None:
            show(update)
            if next(numbers) == _PROFILED_UPDATES:
                end_trace()

        trained = jaxnet.fit(
            model,
            data,
            arguments.steps,
            out,
            arguments.seed,
            arguments.devices,
            clear=arguments.clear,
            save_every=arguments.save_every,
            on_update=on_update,
            shuffle=arguments.shuffle,
            subset=arguments.subset,
            balance=arguments.balance,
            cache_mb=arguments.cache_mb,
            cache_dir=arguments.cache_dir,
            threads=arguments.threads,
        )
    where = " on host 0" if arguments.hosts else ""
    print(f"The weights of iteration {trained.iteration} are in {out / f'{cfg.stem}_final.weights'}{where}")
