"""The paper's ways of choosing who is trained on and who is tested. All go by patient."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from retina_jax.datasets.splits import shuffled_groups
from retina_jax.diagnosis.cases import Case

SHARES = {"quarter": 1 / 4, "half": 1 / 2}
_DICTIONARY_SHARE = 0.1


class Split(NamedTuple):
    """Sets of patients.

    ScSPM learns its dictionary from `dictionary`, a part of `train` that many splits have in
    common. So scans are encoded once, and yet no tested patient shapes the features.
    """

    train: frozenset[str]
    test: frozenset[str]
    dictionary: frozenset[str]


def _by_class(cases: Sequence[Case], seed: int) -> list[list[str]]:
    return shuffled_groups([case.patient for case in cases], [case.label for case in cases], seed)


def repeated(cases: Sequence[Case], share: float, repeats: int, seed: int) -> list[Split]:
    """Trains on `share` of each class's patients. A tenth of them are the same every time."""
    everyone = frozenset(case.patient for case in cases)
    always = frozenset(
        patient
        for group in _by_class(cases, seed)
        for patient in group[: max(1, round(_DICTIONARY_SHARE * len(group)))]
    )
    splits = []
    for repeat in range(repeats):
        train = set(always)
        for group in _by_class(cases, seed + 1 + repeat):
            train.update(sorted(group, key=lambda p: p not in always)[: round(share * len(group))])
        splits.append(Split(frozenset(train), everyone - train, always))
    return [split for split in splits if split.test]


def leave_three_out(bscans: Sequence[Case], seed: int) -> list[Split]:
    """Tests one patient of each class at a time, until every volume has been tested once.

    `bscans` has each B-scan's case. There are no splits unless every class has two patients with
    a volume of several B-scans.
    """
    sizes = collections.Counter(case.volume for case in bscans)
    groups = _by_class([case for case in bscans if sizes[case.volume] > 1], seed)
    if len(groups) < len({case.label for case in bscans}) or min(map(len, groups)) < 2:
        return []
    everyone = frozenset(case.patient for case in bscans)
    rounds = [frozenset(filter(None, some)) for some in itertools.zip_longest(*groups)]
    halves = [everyone.difference(*rounds[parity::2]) for parity in (0, 1)]
    return [Split(everyone - test, test, halves[n % 2]) for n, test in enumerate(rounds)]
