"""Paths that may be in a bucket, such as gs://study/run."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import cast

# Otherwise etils reaches buckets through TensorFlow wherever that is installed, as in Colab.
os.environ.setdefault("EPATH_USE_TF", "0")


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def locate(path: str | os.PathLike[str]) -> Path:
    """In a bucket, an epath.Path. That has most of pathlib's methods, but `resolve` breaks it."""
    if not in_bucket(path):
        return Path(path).expanduser()
    import fsspec
    from etils import epath

    # gcsfs would keep a listing for good, though TensorStore and other hosts write there too.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("cache_timeout", 0)
    return cast(Path, epath.Path(path))


def absolute(path: str | os.PathLike[str]) -> Path:
    return locate(path) if in_bucket(path) else locate(path).resolve()


def match_path(path: Path, normalize: Callable[[str], str]) -> Path:
    """The existing path that equals `path` once names are normalised, or else `path` itself."""
    if os.path.lexists(path) or path.parent == path:
        return path
    parent = match_path(path.parent, normalize)
    try:
        names = _index_directory(parent, parent.stat().st_mtime_ns, normalize)
    except OSError:
        return path
    return parent / names.get(normalize(path.name), path.name)


@functools.lru_cache(64)
def _index_directory(
    directory: Path, modified_ns: int, normalize: Callable[[str], str]
) -> dict[str, str]:
    """`modified_ns` only keys the cache, which saves a listing for each row of a manifest."""
    return {normalize(entry.name): entry.name for entry in directory.iterdir()}
