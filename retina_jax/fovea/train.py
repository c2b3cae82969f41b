"""The two things that the command does for the fovea task."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from retina_jax.datasets.splits import PARTS
from retina_jax.errors import InputError
from retina_jax.fovea import cases
from retina_jax.fovea.cases import CaseLoader
from retina_jax.fovea.detector import FoveaDetector
from retina_jax.fovea.preprocessing import Preprocessing
from retina_jax.fovea.report import write_results
from retina_jax.fovea.sigma_search import search_sigma
from retina_jax.fovea.task import make_task
from retina_jax.training import hosts
from retina_jax.training.evaluation import Evaluation
from retina_jax.training.lock import exclusive
from retina_jax.training.run import Run

_log = logging.getLogger(__name__)


@exclusive
def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains or resumes, then measures the best checkpoint on the test patients."""
    if len(config.detection.sigma_um) != 3 or min(config.detection.sigma_um) < 0:
        raise InputError("detection.sigma_um must be (B-scan, axial, lateral), each 0 or more")
    run = Run(
        config,
        workdir,
        positive=("model.width", "preprocessing.axial_um", "preprocessing.lateral_um"),
        shares=("data.simulated_share", "data.peripheral_share", "detection.threshold"),
    )
    parts = _parts(run)
    start = run.train(make_task(run, parts["train"] if run.data else [], parts["validation"]))
    evaluation = Evaluation(config, workdir, resumed_from_step=start)
    _tune_smoothing(evaluation, parts["train"][: config.evaluation.sigma_search_volumes])
    return _measure(evaluation, parts["test"])


def evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Measures a workdir's best checkpoint on patients it has not seen, under `eval/`."""
    evaluation = Evaluation(config, workdir)
    if evaluation.data:
        rows = cases.read_rows(evaluation.data_settings)
        loaders = cases.from_rows(evaluation.unseen(rows, cases.SCHEMA))
    else:
        preprocessing = Preprocessing(**evaluation.info["config"]["preprocessing"])
        loaders = cases.simulated_cases("test", config.evaluation.simulated_eyes, preprocessing)
    return _measure(evaluation, loaders)


def _parts(run: Run) -> dict[str, list[CaseLoader]]:
    config = run.config
    preprocessing = Preprocessing(**config.preprocessing)
    if not run.data:
        eyes = config.evaluation.simulated_eyes
        counts = dict(zip(PARTS, (eyes // 4, eyes // 2, eyes), strict=True))
        return {
            part: cases.simulated_cases(part, count, preprocessing)
            for part, count in counts.items()
        }
    rows = run.split(cases.read_rows(config.data), cases.SCHEMA)
    parts = {part: cases.from_rows(some) for part, some in rows.items()}
    hosts.check_all(
        lambda load: preprocessing.working_shape(load().volume), parts["validation"] + parts["test"]
    )
    return parts


def _tune_smoothing(evaluation: Evaluation, loaders: Sequence[CaseLoader]) -> None:
    if loaders and not evaluation.is_tuned(volumes=len(loaders)):
        sigma_um = search_sigma(evaluation.open(FoveaDetector), loaders)
        _log.info("Smoothing with σ = %s µm (B-scan, axial, lateral).", sigma_um)
        evaluation.tune("detection", {"sigma_um": sigma_um}, volumes=len(loaders))


def _measure(evaluation: Evaluation, loaders: Sequence[CaseLoader]) -> dict[str, Any]:
    # Simulated foveae are off centre already.
    crops = evaluation.settings.off_centre_crops if evaluation.data else 0
    detector = evaluation.open(FoveaDetector)
    return write_results(detector, loaders, crops, evaluation.settings.dense, evaluation)
