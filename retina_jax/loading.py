"""Opens a trained model as its task's predictor. Only that task is imported."""

import os
from typing import Any

from retina_jax.errors import InputError
from retina_jax.networks.int8 import quantize_kernels
from retina_jax.training.devices import on_cpu
from retina_jax.training.weights import read_weights


def load(
    source: str | os.PathLike[str],
    step: str = "best",
    allow_simulated: bool = False,
    int8: bool = False,
) -> Any:
    """Opens a shipped model by name, or the "best" or "latest" checkpoint of a workdir.

    Returns a FoveaDetector, a Segmenter, a Diagnoser, a QualityChecker or an Estimator, by its
    task. One that saw simulated data only refuses files unless `allow_simulated`. `int8` trades a
    little accuracy for speed on the CPU.
    """
    variables, info = read_weights(source, step)
    if int8:
        if not on_cpu() or info["config"]["task"] == "fovea":
            raise InputError(f"{source}: int8 runs on the CPU only, and not for the fovea")
        variables = quantize_kernels(variables)
    match info["config"]["task"]:
        case "fovea":
            from retina_jax.fovea.detector import FoveaDetector

            return FoveaDetector(variables, info, allow_simulated)
        case "retina":
            from retina_jax.retina.segmenter import Segmenter

            return Segmenter(variables, info, allow_simulated)
        case "diagnosis":
            from retina_jax.diagnosis.diagnoser import Diagnoser, own_segmenter

            return Diagnoser(variables, info, own_segmenter(source, info), allow_simulated)
        case "quality":
            from retina_jax.quality.checker import QualityChecker

            return QualityChecker(variables, info, allow_simulated)
        case "biometry":
            from retina_jax.biometry.estimator import Estimator, own_checker

            return Estimator(variables, info, own_checker(source, info), allow_simulated)
        case task:
            raise InputError(f"{source}: holds a {task} model; upgrade retina_jax to open it")
