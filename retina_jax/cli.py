"""Measures scans, or trains and evaluates a model.

  retina-jax analyze scans/ more.vol --output=DIR
  retina-jax check eyes.csv
  python main.py --config=configs/fovea.py --workdir=DIR
  retina-jax train --config=fovea:paper --workdir=DIR --config.data.manifest=eyes.csv
  retina-jax prepare eyes.csv --output=DIR

Each command has its own --help. --version prints the version.

--config takes a file or a built-in name (fovea, retina, diagnosis, quality, axial_length, choroid),
with an optional :preset. Any of its fields can be set with --config.FIELD=VALUE. Running the same
command again resumes.
"""

import argparse
import contextlib
import importlib
import importlib.util
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import absl.logging
from absl import app, flags

from retina_jax import __version__
from retina_jax.errors import RetinaJaxError, Stopped

_VERSION = f"retina-jax {__version__}"
_MODES = {
    "train": ("train", "train_and_evaluate"),
    "evaluate": ("train", "evaluate"),
    "compare": ("comparison", "compare"),
}


def main() -> None:
    """The `retina-jax` command."""
    command, *arguments = sys.argv[1:] or [""]
    commands = {run.__name__: run for run in (analyze, check, train, prepare)}
    if command in ("-h", "--help"):
        print(__doc__)
    elif command == "--version":
        print(_VERSION)
    elif command in commands:
        commands[command](arguments)
    else:
        sys.exit(f"error: expected one of {', '.join(commands)}, not {command!r}\n\n{__doc__}")


def analyze(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "retina-jax analyze",
        description="Measures OCT scans and fundus photographs, and writes results.csv and "
        "report.html. The same command continues a batch that was stopped.",
        epilog="The exit status is 1 if some scans failed, and 2 if the batch could not run.",
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files, or folders to search")
    add("--output", required=True, metavar="DIR", help="where results go")
    add("--manifest", help="a CSV or .xlsx table with a path column")
    add(
        "--model",
        dest="models",
        action="append",
        default=[],
        metavar="WORKDIR",
        help="replaces the shipped model of its task, or adds estimates; may be repeated",
    )
    add("--allow_simulated", action="store_true", help="accept a model that saw no real data")
    add("--centre", choices=["fovea", "scan"], default="fovea", help="of the ETDRS grid")
    add = parser.add_argument_group("for scans whose file and manifest do not say").add_argument
    add("--spacing_um", type=_spacing, metavar="BSCAN,AXIAL,LATERAL", help="any may be left empty")
    add("--eye", type=str.upper, choices=["OD", "OS"])
    add("--first_bscan", type=str.lower, choices=["inferior", "superior", "nasal", "temporal"])
    add = parser.add_argument_group("more output, as a TIFF file for each scan").add_argument
    for name in "masks", "flattened", "thickness_maps":
        add(f"--{name}", dest="save", action="append_const", const=name, default=[])
    options = vars(parser.parse_intermixed_args(arguments))
    # JAX reads these when it is imported.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "retina_jax").expanduser()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    with _as_a_command(failure=2):
        from retina_jax.analysis import study

        try:
            rows = study.analyze(**options)
        except KeyboardInterrupt:
            raise Stopped("Stopped. Run the same command to continue.", signal.SIGINT) from None
    sys.exit(int(any(row["status"] == "error" for row in rows)))


def _spacing(text: str) -> list[float | None]:
    return [float(part) if part.strip() else None for part in text.split(",")]


def check(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "retina-jax check", description="Reads every scan of a manifest, and lists each problem."
    )
    parser.add_argument("manifest", help="a CSV or .xlsx table with a path column")
    manifest = parser.parse_args(arguments).manifest
    with _as_a_command(failure=2):
        from retina_jax.analysis.check import check_manifest

        count, problems, notes = check_manifest(manifest)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(*problems, *notes, f"Rows: {count}. Problems: {len(problems)}.", sep="\n")
    sys.exit(int(bool(problems)))


def prepare(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "retina-jax prepare", description="Writes a sharded TFDS data set, for data.tfds."
    )
    parser.add_argument(
        "source", help="a manifest, or duke_chiu, duke_farsiu, duke_srinivasan, kermany or papila"
    )
    parser.add_argument("--output", required=True, help="a new folder, which may be in gs://")
    parser.add_argument("--download", default="", help="where you unzipped that public set")
    options = parser.parse_args(arguments)
    with _as_a_command():
        from retina_jax.datasets import tfds

        tfds.prepare(options.source, options.output, options.download)


def train(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(
            __doc__,
            "--mode=evaluate measures a workdir, export or shipped model, and writes in DIR/eval.",
            "--mode=compare, with the diagnosis config, compares classifiers and preprocessing.",
            "--distributed joins the hosts of a TPU slice, or of a Slurm, MPI or Kubernetes job.",
            sep="\n",
        )
        return
    if "--version" in arguments:
        print(_VERSION)
        return
    from ml_collections import config_flags

    sys.argv[1:] = _with_config_file(arguments)  # config_flags looks for overrides in sys.argv.
    config = config_flags.DEFINE_config_file("config", None, "The config.", lock_config=True)
    workdir = flags.DEFINE_string("workdir", None, "Where results go.", required=True)
    mode = flags.DEFINE_enum("mode", "train", list(_MODES), "What to do.")
    distributed = flags.DEFINE_bool("distributed", False, "Detect the cluster, and join it.")
    flags.mark_flag_as_required("config")

    def parse(argv: list[str]) -> list[str]:
        try:
            if extra := flags.FLAGS(argv)[1:]:
                sys.exit(f"error: unexpected argument {extra[0]!r}")
        except flags.Error as error:
            # When a config raises, config_flags puts a traceback before the cause.
            sys.exit(f"error: {str(error).strip().splitlines()[-1]}")
        except (KeyError, AttributeError) as error:
            sys.exit(f"error: the config has no such field: {error.args[0]}")
        return argv[:1]

    def run(_: list[str]) -> None:
        module, function = _MODES[mode.value]
        if not importlib.util.find_spec(name := f"retina_jax.{config.value.task}.{module}"):
            sys.exit(f"error: the {config.value.task} task has no --mode={mode.value}")
        with _as_a_command():
            from retina_jax.training import hosts

            with hosts.connected(distributed.value):
                getattr(importlib.import_module(name), function)(config.value, workdir.value)

    app.run(run, flags_parser=parse)


@contextlib.contextmanager
def _as_a_command(failure: int = 1) -> Iterator[None]:
    """Logs our own progress, and ends with a message in place of a traceback."""
    flags.FLAGS.mark_as_parsed()  # Or absl warns that it is logging too early.
    absl.logging.use_absl_handler()
    if not flags.FLAGS["verbosity"].present:  # Orbax logs pages for each checkpoint.
        absl.logging.set_verbosity(absl.logging.WARNING)
        logging.getLogger("retina_jax").setLevel(logging.INFO)
    sys.unraisablehook = _unless_a_late_callback
    try:
        yield
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        sys.exit(128 + stopped.signal_number)
    except (RetinaJaxError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(failure)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}. Training needs the `train` extra: pip install '.[train]'")


def _unless_a_late_callback(unraisable: "sys.UnraisableHookArgs") -> None:
    """After one array of a checkpoint fails, TensorStore prints this for each of the rest."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _with_config_file(arguments: list[str]) -> list[str]:
    """Replaces the name of a built-in config, such as fovea:paper, by its file."""
    arguments = list(arguments)
    if "--config" in arguments[:-1]:
        index = arguments.index("--config")
        arguments[index : index + 2] = [f"--config={arguments[index + 1]}"]
    for index, argument in enumerate(arguments):
        flag, _, value = argument.partition("=")
        name = re.sub(r":\w*$", "", value)
        if flag != "--config" or Path(name).is_file():
            continue
        spec = name.isidentifier() and importlib.util.find_spec(f"retina_jax.configs.{name}")
        if not spec:
            sys.exit(f"error: --config={value}: is neither a file nor an installed config")
        arguments[index] = f"--config={spec.origin}{value.removeprefix(name)}"
    return arguments
