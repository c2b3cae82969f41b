"""The two things that the command does for the biometry task."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from retina_jax.biometry import cases, measurement, statistics
from retina_jax.biometry.cases import Case, Crops
from retina_jax.biometry.estimator import Estimator, build_network, make_preprocessing
from retina_jax.biometry.examples import Examples
from retina_jax.biometry.objective import Huber
from retina_jax.biometry.preprocessing import Preprocessing
from retina_jax.biometry.report import write_results
from retina_jax.biometry.start import with_new_output_layer
from retina_jax.biometry.targets import Target, targets_of
from retina_jax.datasets.manifest import Row, data_name
from retina_jax.datasets.splits import CALIBRATION, PARTS
from retina_jax.errors import InputError
from retina_jax.networks.regressor import Regressor
from retina_jax.quality.checker import QualityChecker
from retina_jax.training import hosts
from retina_jax.training.devices import Tree, compute_dtype
from retina_jax.training.evaluation import Evaluation
from retina_jax.training.lock import exclusive
from retina_jax.training.loop import Task
from retina_jax.training.run import Run, check_ranges, updates_batch_norm
from retina_jax.training.transfer import check_size, pretrained_variables, sparing_frozen


@exclusive
def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains or resumes, calibrates, then measures the best checkpoint on the test patients."""
    targets = targets_of(config.data)
    network = build_network(
        config.model, len(targets), config.frozen_stages, compute_dtype(config.dtype)
    )
    check_size(network.network, config.preprocessing.size)
    rows = cases.read_rows(config.data, targets) if data_name(config.data) else []
    run = Run(_with_steps(config, len(rows)), workdir, shares=["data.calibration_share"])
    parts, checker = _parts(run, rows, targets), _checker(run)
    preprocessing = make_preprocessing(config.preprocessing, checker)
    crops = {part: Crops(some, len(targets), preprocessing) for part, some in parts.items()}
    _check_training_set(run.data, crops["train"], targets)
    run.info["development"] = _development(crops, targets)
    start = run.train(_task(run, network, preprocessing, crops["train"], crops["validation"]))
    evaluation = Evaluation(config, workdir, resumed_from_step=start)
    _calibrate(evaluation, checker, crops[CALIBRATION])
    return write_results(evaluation.open(Estimator, checker), crops, evaluation)


def evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Measures a workdir's best checkpoint on patients it has not seen, under `eval/`."""
    evaluation = Evaluation(config, workdir)
    estimator = evaluation.open(Estimator, _checker(evaluation))
    targets = estimator.targets
    if evaluation.data:
        rows = cases.read_rows(evaluation.data_settings, targets)
        test = cases.from_rows(evaluation.unseen(rows, cases.make_schema(targets)), targets)
    else:
        test = cases.simulated_cases("test", config.evaluation.simulated_eyes, targets)
    crops = Crops(test, len(targets), estimator.preprocessing)
    return write_results(estimator, {"test": crops}, evaluation)


def _checker(owner: Run | Evaluation) -> QualityChecker | None:
    if not owner.info["config"]["preprocessing"]["quality"]:
        return None
    return QualityChecker(*owner.companion("quality"), allow_simulated=True)


def _with_steps(config: ConfigDict, photographs: int) -> ConfigDict:
    """With `num_steps` at 0, the length of the run follows the size of the data."""
    if config.num_steps:
        return config
    config = copy.deepcopy(config)
    config.num_steps = config.simulated_steps
    check_ranges(config, ["epochs", "batch_size"], [])
    if photographs:
        config.num_steps = math.ceil(config.epochs * photographs / config.batch_size)
    return config


def _parts(run: Run, rows: Sequence[Row], targets: Sequence[Target]) -> dict[str, list[Case]]:
    if rows:
        parts = run.split(rows, cases.make_schema(targets))
        return {p: cases.from_rows(parts.get(p, []), targets) for p in (*PARTS, CALIBRATION)}
    eyes = run.config.evaluation.simulated_eyes
    counts = {
        "train": run.config.data.simulated_eyes,
        "validation": eyes // 3,
        CALIBRATION: eyes,
        "test": eyes,
    }
    return {part: cases.simulated_cases(part, count, targets) for part, count in counts.items()}


def _check_training_set(data: str, train: Crops, targets: Sequence[Target]) -> None:
    for target, values in zip(targets, train.values.T, strict=True):
        if len(set(values[np.isfinite(values)])) < 2:
            example = "".join(
                f"; {case.name} is excluded: {why}" for case, why in train.excluded[:1]
            )
            raise InputError(
                f"{data or 'the simulator'}: needs usable training photographs with at least two "
                f"different values of {target.name}{example}"
            )


def _development(crops: Mapping[str, Crops], targets: Sequence[Target]) -> list[dict[str, Any]]:
    parts = [some for part, some in crops.items() if part != "test"]
    values = np.concatenate([some.values for some in parts])
    patients = np.concatenate([some.patients for some in parts])
    return [
        measurement.describe(column, patients, target.subgroup_limits)
        for column, target in zip(values.T, targets, strict=True)
    ]


def _task(
    run: Run, network: Regressor, preprocessing: Preprocessing, train: Crops, validation: Crops
) -> Task:
    config, optimizer = run.config, run.optimizer()
    variables = run.variables(lambda: pretrained_variables(network, config.imagenet_weights))
    if not run.resuming:  # The model of `init_from` may have had other targets.
        variables = hosts.on_first(
            with_new_output_layer, network, variables, train, config.standardize, config.seed
        )
    examples = Examples(
        train, preprocessing.background, seed=config.seed, augment=config.data.augment
    )
    return Task(
        variables,
        Huber(network, update_batch_norm=updates_batch_norm(config)),
        sparing_frozen(optimizer, network, variables),
        run.batches(examples),
        functools.partial(_validate, run.info, validation, np.nanstd(train.values, 0))
        if len(validation)
        else None,
        run.info,
    )


def _validate(
    info: dict[str, Any], crops: Crops, spreads: np.ndarray, variables: Tree
) -> dict[str, float]:
    """The error is the MAE in SDs of the training set, so that targets count equally."""
    errors = np.abs(measurement.errors(Estimator(variables, info, None), crops))
    return {"error": float(np.nanmean(errors / spreads))}


def _calibrate(evaluation: Evaluation, checker: QualityChecker | None, crops: Crops) -> None:
    columns = measurement.errors(evaluation.open(Estimator, checker), crops).T
    known = [
        (errors[np.isfinite(errors)], crops.patients[np.isfinite(errors)]) for errors in columns
    ]
    calibration = {
        "step": evaluation.info["step"],
        "patients": [len(set(patients)) for _, patients in known],
        "radii": [statistics.conformal_radius(*pair) for pair in known],
    }
    evaluation.tune("calibration", calibration)
