"""The two things that the command does for the quality task."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from retina_jax.errors import InputError
from retina_jax.quality import cases
from retina_jax.quality.cases import REJECT, Case
from retina_jax.quality.checker import QualityChecker, build_network
from retina_jax.quality.examples import Examples
from retina_jax.quality.report import write_results
from retina_jax.training import hosts
from retina_jax.training.cross_entropy import CrossEntropy
from retina_jax.training.devices import Tree, compute_dtype
from retina_jax.training.evaluation import Evaluation
from retina_jax.training.heads import transferred_classifier
from retina_jax.training.lock import exclusive
from retina_jax.training.loop import Task
from retina_jax.training.run import Run, updates_batch_norm
from retina_jax.training.transfer import check_size, sparing_frozen


@exclusive
def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains or resumes, then measures the best checkpoint on the test patients."""
    network = build_network(config.model, config.frozen_stages, compute_dtype(config.dtype))
    size, share = config.preprocessing.size, config.data.simulated_share
    check_size(network.network, size)
    shares = (
        "data.simulated_share",
        "label_smoothing",
        *(f"limits.{name}" for name in config.limits),
    )
    run = Run(config, workdir, shares=shares)
    parts, optimizer = _parts(run), run.optimizer()
    examples = Examples(parts["train"], size, config.seed, share)
    if run.data and not examples.gradable_count:
        raise InputError(f"{run.data}: has no good or usable training photograph with a field")
    variables = run.variables(
        lambda: transferred_classifier(network, examples, config.imagenet_weights)
    )
    validate = functools.partial(_validate, run.info, parts["validation"])
    task = Task(
        variables,
        CrossEntropy(network, config.label_smoothing, update_batch_norm=updates_batch_norm(config)),
        sparing_frozen(optimizer, network, variables),
        run.batches(examples),
        validate if parts["validation"] else None,
        run.info,
    )
    start = run.train(task)
    return _measure(Evaluation(config, workdir, resumed_from_step=start), parts["test"])


def evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Measures a workdir's best checkpoint on patients it has not seen, under `eval/`."""
    evaluation = Evaluation(config, workdir)
    if evaluation.data:
        rows = cases.read_rows(evaluation.data_settings)
        test = cases.from_rows(evaluation.unseen(rows, cases.SCHEMA))
    else:
        test = cases.simulated_cases("test", config.evaluation.simulated_eyes)
    return _measure(evaluation, test)


def _parts(run: Run) -> dict[str, list[Case]]:
    if not run.data:
        eyes = run.config.evaluation.simulated_eyes
        counts = {"train": 0, "validation": eyes // 2, "test": eyes}
        return {part: cases.simulated_cases(part, count) for part, count in counts.items()}
    parts = run.split(cases.read_rows(run.config.data), cases.SCHEMA, "quality")
    return {part: cases.from_rows(rows) for part, rows in parts.items()}


def _validate(
    info: dict[str, Any], validation: Sequence[Case], variables: Tree
) -> dict[str, float]:
    """The error is the balanced Brier score, which is steadier than accuracy on few patients."""
    checker = QualityChecker(variables, info)
    results = hosts.share(lambda case: checker.predict(case.read()).checks, validation)
    content = np.array([checks["content"].value if checks else 0 for checks in results])
    gradable = np.array([case.grade != REJECT for case in validation], int)
    weights = 1 / np.bincount(gradable)[gradable]
    return {"error": float(np.average((content - gradable) ** 2, weights=weights))}


def _measure(evaluation: Evaluation, test: Sequence[Case]) -> dict[str, Any]:
    return write_results(evaluation.open(QualityChecker), test, evaluation)
