"""Imports timm's ImageNet weights into networks whose layers carry timm's names."""

from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from retina_jax.errors import InputError

_FILE = "model.safetensors"
_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def import_weights(like: Any, repository: str, file: str = "") -> Any:
    """Returns a tree shaped as `like`, from `file` or else from the Hugging Face Hub."""
    import safetensors

    path = Path(file).expanduser() if file else _download(repository)
    variables = {}
    try:
        with safetensors.safe_open(path, "numpy") as tensors:
            for key, wanted in traverse_util.flatten_dict(like).items():
                _, *layers, leaf = key
                name = ".".join([*layers, _NAMES.get(leaf, leaf)])
                tensor = tensors.get_tensor(name)
                if tensor.ndim == 4:
                    tensor = tensor.transpose(2, 3, 1, 0)
                if tensor.shape != wanted.shape:
                    raise InputError(f"{path}: is not {repository}: {name} has another shape")
                variables[key] = np.ascontiguousarray(tensor, np.float32)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as {repository}'s weights: {error}") from error
    return traverse_util.unflatten_dict(variables)


def _download(repository: str) -> Path:
    import huggingface_hub

    # hf_hub_download asks the Hub for the latest revision even when it has a copy.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # Its HTTP client's errors share no base with its own.
        cause = error.__cause__ or error  # The Hub's own message does not say what failed.
        raise InputError(
            f"the ImageNet weights could not be downloaded ({type(cause).__name__}: {cause}). "
            f"Fetch https://huggingface.co/{repository}/resolve/main/{_FILE} elsewhere, and pass "
            "--config.imagenet_weights=FILE"
        ) from error
