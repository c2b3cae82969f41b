"""The small files of a workdir."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from retina_jax import paths
from retina_jax.errors import InputError

SPLIT = "split.json"
# Changing these does not change what the steps so far would have done.
_MAY_CHANGE = (
    "num_steps",
    "epochs",
    "simulated_steps",
    "checkpoint_every",
    "evaluation.",
    "imagenet_weights",
    "allow_simulated",
    "input_workers",
    "profile_steps",
    # A resume compares the data's content instead.
    "data.manifest",
    "data.tfds",
    "data.download",
)
_ABSENT_MEANS = {"update_batch_norm": False}


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces `path` in one move, so that a crash never leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if paths.in_bucket(path):  # An upload is one move already.
        path.write_bytes(content)
        return
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_bytes(content)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
    partial.replace(path)


def encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def encode_json(value: Any) -> bytes:
    return encode_text(json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encode_text(text))


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, encode_json(value))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from error


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    write_bytes(path, encode_csv(rows, columns))


def encode_csv(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> bytes:
    """`columns` is needed only if there may be no rows."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
            return f"'{value}"  # A spreadsheet would run it as a formula.
        if not isinstance(value, float):
            return value
        return round(value, 3) if abs(value) >= 1 else float(f"{value:.4g}")

    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns or rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: cell(value) for name, value in row.items()} for row in rows)
    return encode_text(text.getvalue())


def check_unchanged(workdir: Path, trained: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    changes = [
        f"{name}: {old!r} -> {new!r}"
        for name, (old, new) in differences({**_ABSENT_MEANS, **trained}, config).items()
        if not name.startswith(_MAY_CHANGE)
    ]
    if changes:
        raise InputError(
            f"{workdir}: was trained with another config ({'; '.join(changes)}); use a new workdir"
        )


def differences(old: Any, new: Any) -> dict[str, tuple[Any, Any]]:
    """The fields that two configs both have and disagree on. A tuple equals its list."""
    before, after = (dict(_flatten(json.loads(json.dumps(config)))) for config in (old, new))
    shared = sorted(before.keys() & after.keys())
    return {name: (before[name], after[name]) for name in shared if before[name] != after[name]}


def _flatten(config: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(config, Mapping):
        for key, value in config.items():
            yield from _flatten(value, f"{name}.{key}" if name else key)
    else:
        yield name, config
