"""Train a project or a cfg, or go on with an interrupted run."""

import argparse
from dataclasses import replace
from pathlib import Path

import jaxnet
from jaxnet import api
from jaxnet.cli import flags, hosts, profile
from jaxnet.cli.run_summary import print_summary
from jaxnet.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_training(parser)
    parser.add_argument(
        "--data", type=Path, help="by default the project's or the one beside the cfg, else a demo set"
    )
    parser.add_argument("--steps", type=int, metavar="N", help="stop after N more updates")
    parser.add_argument(
        "--patience", type=int, metavar="N", help="stop after N epochs without a better score"
    )
    parser.add_argument(
        "--accept-changes", action="store_true", help="go on with a run whose cfg, data or seed has changed"
    )
    parser.add_argument(
        "--save-every", type=int, default=100, metavar="N", help="updates between checkpoints (100)"
    )
    parser.add_argument("--cache-mb", type=float, metavar="MB", help="memory for decoded images (if all fit)")
    parser.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="a local folder for those that do not fit"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="of the loader (one for each core)")
    parser.add_argument(
        "--augment-on",
        choices=api.AUGMENT_ON,
        default="auto",
        help="(auto: a GPU with room for the set)",
    )
    flags.add_order(parser)
    flags.add_devices(parser)
    flags.add_precision(parser)
    profile.add_argument(parser)
    hosts.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    hosts.join(arguments)
    jaxnet.tune_process()
    files = flags.training_files(arguments)
    if not files.data:
        demo = printable(files.demo_folder)
        print(f"No --data was given, so this trains on the built-in demo set, kept in {demo}", flush=True)
    model = api.load_start(
        files,
        clear=arguments.clear,
        precision=arguments.precision,
        dialect=arguments.dialect,
        seed=arguments.seed,
        overrides=flags.training_overrides(arguments),
    )
    data = files.data or jaxnet.write_demo_set(model.spec, files.demo_folder)
    options = {
        name: value for name, value in vars(arguments).items() if name in jaxnet.FitOptions.__annotations__
    }
    profilers = [jaxnet.Profiler(arguments.profile)] if arguments.profile else []
    trained = jaxnet.fit(model, data, out=files.out, callbacks=[jaxnet.ProgressBar(), *profilers], **options)
    print_summary(trained, replace(files, data=data, chosen_out=files.out), arguments)
