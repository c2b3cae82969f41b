"""From probabilities to answers, and from answers to figures and protocols."""

import collections

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sklearn_metrics

import retina_jax
from retina_jax.datasets.manifest import read_manifest
from retina_jax.diagnosis import decision, metrics, protocols
from retina_jax.diagnosis.cases import Bscan, Case

CLASSES = ["AMD", "DME", "NORMAL"]
OUTPUTS = [*CLASSES, "OTHER"]
BSCANS = {
    ".": [0.02, 0.02, 0.94, 0.02],
    "A": [0.85, 0.03, 0.1, 0.02],
    "D": [0.03, 0.85, 0.1, 0.02],
    "O": [0.03, 0.02, 0.1, 0.85],
    "?": [0.3, 0.2, 0.4, 0.1],
    "_": [np.nan] * 4,
}


@pytest.mark.parametrize(
    ("stack", "bscan_um", "label"),
    [
        (".", 120, "NORMAL"),
        ("?", 120, "UNCERTAIN"),
        ("O", 120, "UNCERTAIN"),
        ("_", 120, "UNCERTAIN"),
        ("DDDDD", 120, "DME"),
        ("..D..", 120, "NORMAL"),
        ("..D..", 600, "UNCERTAIN"),
        ("..DDD..", 600, "DME"),
        (".AADD.", 600, "UNCERTAIN"),
        ("......A", 980, "NORMAL"),
        ("." * 23 + "AAA" + "." * 23, 120, "UNCERTAIN"),
        ("." * 20 + "A" * 10 + "." * 19, 120, "AMD"),
        ("." * 39 + "O" * 10, 120, "UNCERTAIN"),
        ("." * 19 + "AAAAA_AAAAD" + "." * 19, 120, "AMD"),
        ("AAA" + "." * 46, 120, "NORMAL"),
        ("A" * 6 + "." * 43, 120, "UNCERTAIN"),
        ("." * 42 + "D" * 12 + "." * 43, 62, "UNCERTAIN"),
        ("." * 20 + "_" * 29, 120, "UNCERTAIN"),
    ],
)
def test_volume_label_follows_the_lesions_extent(stack, bscan_um, label):
    probabilities = np.array([BSCANS[bscan] for bscan in stack])
    assert decision.decide_volume(probabilities, OUTPUTS, 0.5, bscan_um)[0] == label


def test_a_central_lesion_of_200_um_is_never_normal():
    rng = np.random.default_rng(0)
    for _ in range(300):
        stack = rng.dirichlet([0.1, 0.1, 5, 0.1], count := rng.integers(7, 200))
        length = int(np.ceil(200 / (bscan_um := 6000 / count)))
        start = count // 2 + int(rng.uniform(-1000, 1000) / bscan_um)
        stack[start : start + length] = np.insert(rng.dirichlet([1] * 3, length) * 0.81, 2, 0.19, 1)
        assert decision.decide_volume(stack, OUTPUTS, 0, bscan_um)[0] != "NORMAL"


def test_real_volumes_keep_their_label_or_turn_uncertain_at_any_density(real_data):
    diagnoser, labels = retina_jax.load("diagnosis"), collections.Counter()
    for row in read_manifest(real_data / "fovea.csv"):
        if not (bscan_um := row.number("bscan_spacing_um")):
            continue
        diagnosis = diagnoser.predict(row.read_oct())
        labels[row.text("diagnosis"), diagnosis.label] += 1
        stack = diagnosis.bscan_probabilities
        resampled = [(stack.repeat(factor, 0), bscan_um / factor) for factor in (2, 3, 5)]
        for step in range(2, min(int(1500 / bscan_um), len(stack) // 2) + 1):
            resampled += [(stack[start::step], bscan_um * step) for start in range(step)]
        for probabilities, spacing_um in resampled:
            label, _ = decision.decide_volume(probabilities, OUTPUTS, 0.5, spacing_um)
            assert label in (diagnosis.label, "UNCERTAIN"), (row.where, spacing_um)
    assert labels == {
        ("AMD", "AMD"): 3,
        ("DME", "DME"): 6,
        ("DME", "UNCERTAIN"): 1,
        ("NORMAL", "NORMAL"): 15,
        ("MS", "NORMAL"): 18,
        ("MS", "UNCERTAIN"): 1,  # Its retina is cut off at the top.
    }


def test_majority_vote():
    assert decision.majority_vote(["AMD", "NORMAL", "NORMAL"]) == "NORMAL"
    assert decision.majority_vote(["AMD", "NORMAL"]) == "UNCERTAIN"


def test_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    truths = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert decision.fit_temperature(3 * logits, truths) == pytest.approx(3, rel=0.07)
    errors = [metrics.calibration_error(special.softmax(k * logits, 1), truths) for k in (1, 3)]
    assert errors[0] < 0.03 < 0.1 < errors[1]


@pytest.mark.filterwarnings("ignore:y_pred contains")
@pytest.mark.parametrize("seed", range(3))
def test_figures_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truths, answers = rng.choice(OUTPUTS, 200), rng.choice([*CLASSES, "UNCERTAIN"], 200)
    figures = metrics.summarize(metrics.confusion(truths, answers, CLASSES), CLASSES)
    other = truths == "OTHER"
    pair = truths[~other], answers[~other]
    balanced = sklearn_metrics.balanced_accuracy_score(*pair)
    assert figures["balanced_accuracy_percent"] == pytest.approx(100 * balanced)
    matrices = sklearn_metrics.multilabel_confusion_matrix(*pair, labels=CLASSES)
    for name, ((tn, fp), (fn, tp)) in zip(CLASSES, matrices, strict=True):
        expected = (tp + tn) / (tp + tn + fp + fn), tp / (tp + fn), tn / (tn + fp)
        ours = [figures[f"{name}/{rate}_percent"] / 100 for rate in metrics.RATES]
        assert ours == pytest.approx(expected)
    reassured = np.mean(answers[other] == "NORMAL")
    assert figures["other_called_normal_percent"] == pytest.approx(100 * reassured)


def cohort(counts, bscans):
    return [
        Case("", f"{label}{number}", label, "", f"{label}{number}", None)
        for label, count in zip(CLASSES, counts, strict=True)
        for number in range(count)
        for _ in range(bscans)
    ]


def test_volumes_are_scored_by_majority_vote():
    bscans = [Bscan(case, 0, True) for case in cohort((1, 1, 0), 3) + cohort((0, 0, 1), 1)]
    answers = ["AMD", "AMD", "DME", "NORMAL", "NORMAL", "DME", "AMD"]
    counts = metrics.volume_confusion(bscans, answers, CLASSES)
    assert np.argwhere(counts).tolist() == [[0, 0], [1, 2]]


@pytest.mark.parametrize("share", [1 / 4, 1 / 2])
def test_repeated_splits_take_a_share_of_each_class(share):
    splits = protocols.repeated(cohort((40, 8, 20), 2), share, 10, 0)
    assert len({split.train for split in splits}) == 10
    for train, test, dictionary in splits:
        assert dictionary == splits[0].dictionary < train
        assert (len(train | test), len(train & test)) == (68, 0)
        sizes = [sum(patient.startswith(label) for patient in train) for label in CLASSES]
        assert sizes == [40 * share, 8 * share, 20 * share]


@pytest.mark.parametrize("counts", [(15, 15, 15), (2, 7, 4)])
def test_leave_three_out_tests_every_volume_once(counts):
    cases = cohort(counts, 3)
    splits = protocols.leave_three_out(cases, 0)
    assert sorted(p for split in splits for p in split.test) == sorted({c.patient for c in cases})
    assert (len(splits), len(splits[0].test)) == (max(counts), 3)
    assert all(s.dictionary <= s.train and not s.train & s.test for s in splits)
    assert not protocols.leave_three_out(cohort(counts, 1), 0)
