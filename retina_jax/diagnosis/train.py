"""The two things that the command does for the diagnosis task."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from scipy import special

from retina_jax.datasets.splits import PARTS
from retina_jax.diagnosis import architectures, cases, decision, scspm
from retina_jax.diagnosis.architectures import SCSPM, output_names
from retina_jax.diagnosis.cases import Case, Crops
from retina_jax.diagnosis.diagnoser import Diagnoser, make_preprocessing
from retina_jax.diagnosis.examples import Examples
from retina_jax.diagnosis.preprocessing import Preprocessing
from retina_jax.diagnosis.report import all_logits, write_results
from retina_jax.diagnosis.settings import POSITIVE, SHARES, check_settings, class_names
from retina_jax.diagnosis.sparse_coding import Encoder
from retina_jax.errors import InputError
from retina_jax.retina.segmenter import Segmenter
from retina_jax.training import checkpoints, heads, hosts
from retina_jax.training.cross_entropy import CrossEntropy
from retina_jax.training.devices import Tree, compute_dtype
from retina_jax.training.evaluation import Evaluation
from retina_jax.training.lock import exclusive
from retina_jax.training.loop import Task
from retina_jax.training.run import Run, updates_batch_norm
from retina_jax.training.step import State
from retina_jax.training.transfer import sparing_frozen

_log = logging.getLogger(__name__)


@exclusive
def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains or resumes, calibrates, then measures the best checkpoint on the test patients."""
    check_settings(config)
    run = Run(config, workdir, POSITIVE, SHARES)
    parts = _parts(run)
    segmenter = Segmenter(*run.companion("segmenter"), allow_simulated=True)
    preprocessing = make_preprocessing(config.preprocessing, segmenter)
    crops = {part: Crops(parts[part], preprocessing) for part in PARTS}
    if parts["train"]:
        _check_classes(run, [b.case for b in crops["train"].bscans if b.has_retina])
    if config.model.network == SCSPM:
        start = hosts.on_first(_fit_scspm, run, crops["train"])
    else:
        start = run.train(_task(run, preprocessing, crops["train"], crops["validation"]))
    evaluation = Evaluation(config, workdir, resumed_from_step=start)
    _calibrate(evaluation, segmenter, crops["validation"])
    return write_results(evaluation.open(Diagnoser, segmenter), crops["test"], evaluation)


def evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Measures a workdir's best checkpoint on patients it has not seen, under `eval/`."""
    evaluation = Evaluation(config, workdir)
    segmenter = Segmenter(*evaluation.companion("segmenter"), allow_simulated=True)
    diagnoser = evaluation.open(Diagnoser, segmenter)
    trained = evaluation.info["config"]
    if evaluation.data:
        others = [*trained["data"]["other_labels"], *config.data.other_labels]
        rows = cases.read_rows(evaluation.data_settings, class_names(trained["model"]), others)
        test = cases.from_rows(evaluation.unseen(rows, cases.SCHEMA))
    else:
        test = cases.simulated_cases("test", config.evaluation.simulated_eyes, diagnoser.outputs)
    return write_results(diagnoser, Crops(test, diagnoser.preprocessing), evaluation)


def _parts(run: Run) -> dict[str, list[Case]]:
    config = run.config
    if not run.data:
        eyes, outputs = config.evaluation.simulated_eyes, output_names(config.model)
        # A network draws its training eyes as it goes.
        counts = eyes * (config.model.network == SCSPM), eyes // 2, eyes
        return {p: cases.simulated_cases(p, n, outputs) for p, n in zip(PARTS, counts, strict=True)}
    rows = cases.read_rows(config.data, class_names(config.model), config.data.other_labels)
    split = run.split(rows, cases.SCHEMA, "diagnosis")
    parts = {part: cases.from_rows(part_rows) for part, part_rows in split.items()}
    _check_classes(run, parts["train"])
    return parts


def _check_classes(run: Run, train: Sequence[Case]) -> None:
    labels = {case.label for case in train}
    if missing := [name for name in class_names(run.config.model) if name not in labels]:
        raise InputError(
            f"{run.data}: has no training scan that shows a retina with "
            f"{', '.join(missing)}; add some, or leave the class out of model.classes"
        )


def _task(run: Run, preprocessing: Preprocessing, train: Crops, validation: Crops) -> Task:
    config = run.config
    dtype = compute_dtype(config.dtype)
    network = architectures.build_network(config.model, config.frozen_stages, dtype)
    outputs, optimizer = output_names(config.model), run.optimizer()
    examples = Examples(
        train,
        preprocessing,
        outputs,
        seed=config.seed,
        simulated_share=config.data.simulated_share,
        augment=config.data.augment,
    )
    variables = run.variables(
        lambda: heads.transferred_classifier(network, examples, config.imagenet_weights)
    )
    validate = functools.partial(_validate, run.info, preprocessing, validation)
    return Task(
        variables,
        CrossEntropy(network, config.label_smoothing, update_batch_norm=updates_batch_norm(config)),
        sparing_frozen(optimizer, network, variables),
        run.batches(examples),
        validate if len(validation.usable(outputs)[0]) else None,
        run.info,
    )


def _fit_scspm(run: Run, train: Crops) -> int:
    """ScSPM takes no gradient steps: its one checkpoint is step 1."""
    if run.resuming:
        return 1
    settings, outputs = run.config.scspm, output_names(run.config.model)
    indices, truths = train.usable(outputs)
    _log.info("Learning a dictionary of %d atoms.", settings.atoms)
    dictionary = scspm.dictionary_from(
        train, len(train), settings.atoms, settings.penalty, run.config.seed
    )
    features = scspm.features(Encoder(dictionary, settings.penalty), (train[i] for i in indices))
    head = heads.svm_head(features, truths, len(outputs), settings.svm_cost)
    run.record()
    step = np.ones((), np.int32)
    state = State(step, {"params": {"dictionary": dictionary, "head": head}}, [step])
    checkpoints.save(run.workdir, "latest", state, run.info)
    return 0


def _labelled_logits(diagnoser: Diagnoser, crops: Crops) -> tuple[np.ndarray, np.ndarray]:
    indices, truths = crops.usable(diagnoser.outputs)
    return all_logits(diagnoser, crops)[indices], truths


def _validate(
    info: dict[str, Any], preprocessing: Preprocessing, crops: Crops, variables: Tree
) -> dict[str, float]:
    """The error is the calibrated loss, which few patients measure more steadily than accuracy."""
    logits, truths = _labelled_logits(Diagnoser(variables, info, preprocessing.segmenter), crops)
    logits = logits / decision.fit_temperature(logits, truths)
    weights = 1 / np.bincount(truths)[truths]
    losses = -special.log_softmax(logits, 1)[np.arange(len(truths)), truths]
    correct = np.average(logits.argmax(1) == truths, weights=weights)
    return {
        "error": float(np.average(losses, weights=weights)),
        "balanced_accuracy_percent": float(100 * correct),
    }


def _calibrate(evaluation: Evaluation, segmenter: Segmenter, validation: Crops) -> None:
    logits, truths = _labelled_logits(evaluation.open(Diagnoser, segmenter), validation)
    if len(truths):
        evaluation.tune("decision", {"temperature": decision.fit_temperature(logits, truths)})
    else:
        evaluation.notes.append("With no validation patients, probabilities are uncalibrated.")
