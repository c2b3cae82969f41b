"""The two things that the command does for the retina task."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from retina_jax.errors import InputError
from retina_jax.networks.fcn import Fcn
from retina_jax.retina import cases, metrics
from retina_jax.retina.architectures import build_network, initial_variables
from retina_jax.retina.cases import CaseLoader
from retina_jax.retina.examples import BoundaryExamples, FcnExamples
from retina_jax.retina.objectives import BoundaryLoss, PixelLoss
from retina_jax.retina.report import score_case, write_results
from retina_jax.retina.segmenter import Segmenter
from retina_jax.training import hosts
from retina_jax.training.devices import Tree, compute_dtype
from retina_jax.training.evaluation import Evaluation
from retina_jax.training.lock import exclusive
from retina_jax.training.loop import Task
from retina_jax.training.run import Run
from retina_jax.training.step import Objective


@exclusive
def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains or resumes, then measures the best checkpoint on the test patients."""
    if config.preprocessing.size % 32:
        raise InputError("preprocessing.size must be a multiple of 32")
    positive = "model.width", "preprocessing.lateral_um", "preprocessing.size"
    run = Run(config, workdir, positive, ["data.simulated_share"])
    if run.data:
        rows = run.split(cases.read_rows(config.data), cases.SCHEMA)
        parts = {part: cases.from_rows(some) for part, some in rows.items()}
        hosts.check_all(lambda load: load(), parts["validation"] + parts["test"])
    else:
        eyes = config.evaluation.simulated_eyes
        counts = {"train": 0, "validation": eyes // 2, "test": eyes}
        parts = {part: cases.simulated_cases(part, count) for part, count in counts.items()}
    start = run.train(_task(run, parts["train"], parts["validation"]))
    return _measure(Evaluation(config, workdir, resumed_from_step=start), parts["test"])


def evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Measures a workdir's best checkpoint on patients it has not seen, under `eval/`."""
    evaluation = Evaluation(config, workdir)
    if evaluation.data:
        rows = cases.read_rows(evaluation.data_settings)
        loaders = cases.from_rows(evaluation.unseen(rows, cases.SCHEMA))
    else:
        loaders = cases.simulated_cases("test", config.evaluation.simulated_eyes)
    return _measure(evaluation, loaders)


def _task(run: Run, train: Sequence[CaseLoader], validation: Sequence[CaseLoader]) -> Task:
    config = run.config
    network = build_network(**config.model, dtype=compute_dtype(config.dtype))
    optimizer, source = run.optimizer(), (train, config.seed, config.data.simulated_share)
    variables = run.variables(
        lambda: initial_variables(network, config.seed, config.imagenet_weights)
    )
    objective: Objective
    examples: FcnExamples | BoundaryExamples
    if isinstance(network, Fcn):
        objective, examples = PixelLoss(network), FcnExamples(*source, config.preprocessing.size)
    else:
        objective = BoundaryLoss(network)
        examples = BoundaryExamples(*source, config.preprocessing.lateral_um)
    if train and not examples.any_retina:
        raise InputError(f"{run.data}: no training mask has any retina")
    validate = functools.partial(_validate, validation, run.info) if validation else None
    return Task(variables, objective, optimizer, run.batches(examples), validate, run.info)


def _validate(
    loaders: Sequence[CaseLoader], info: dict[str, Any], variables: Tree
) -> dict[str, float]:
    segmenter = Segmenter(variables, info)
    scored = hosts.share(lambda load: list(score_case(segmenter, load())), loaders)
    scores = [row for some in scored for row in some]
    return {"error": 100 - metrics.summarize(scores)["mean_iu_percent"]}


def _measure(evaluation: Evaluation, loaders: Sequence[CaseLoader]) -> dict[str, Any]:
    return write_results(evaluation.open(Segmenter), loaders, evaluation)
