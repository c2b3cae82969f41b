"""The regressor's statistics, targets and heat maps, against libraries and formulas."""

import numpy as np
import pytest
from scipy import ndimage, stats
from sklearn.metrics import mean_absolute_error, r2_score

from retina_jax import InputError
from retina_jax.biometry import heat_maps, measurement, statistics
from retina_jax.biometry.examples import augment
from retina_jax.biometry.targets import read_values, subgroups, targets_of
from retina_jax.datasets.manifest import read_manifest
from retina_jax.networks.regressor import Regressor


def study(rng, patients):
    """One to four photographs of each patient, whose errors are alike."""
    who = np.repeat(np.arange(patients), rng.integers(1, 5, patients))
    measured = rng.normal(23, 1.2, patients)[who]
    return (
        measured,
        measured + rng.normal(0, 0.6, patients)[who] + rng.normal(0, 0.2, len(who)),
        who,
    )


def test_figures_and_intervals_match_scikit_learn_and_scipy():
    measured, estimated, who = study(np.random.default_rng(0), 80)
    figures = statistics.mae_and_r2(measured, estimated, who)
    photographs = [np.flatnonzero(who == patient) for patient in range(80)]
    for name, metric in ("mae", mean_absolute_error), ("r2", r2_score):

        def of_patients(chosen, metric=metric):
            index = np.concatenate([photographs[patient] for patient in chosen])
            return metric(measured[index], estimated[index])

        low, high = stats.bootstrap(
            (np.arange(80),), of_patients, n_resamples=2000, method="percentile", rng=0
        ).confidence_interval
        assert figures[name].value == pytest.approx(metric(measured, estimated))
        assert figures[name][1:] == pytest.approx((low, high), abs=0.08 * (high - low))


def test_more_photographs_of_the_same_patients_do_not_narrow_the_interval():
    once = study(np.random.default_rng(1), 30)
    repeated = statistics.mae_and_r2(*(np.tile(x, 5) for x in once))
    assert repeated["mae"] == pytest.approx(statistics.mae_and_r2(*once)["mae"])


def test_what_cannot_be_computed_is_left_out():
    assert statistics.mae_and_r2(*study(np.random.default_rng(0), 9))["r2"].low is None
    assert list(statistics.mae_and_r2(np.full(20, 23.1), np.arange(20), np.arange(20))) == ["mae"]
    assert list(statistics.bland_altman(np.ones(1), np.zeros(1))) == ["mean_difference"]


def test_bland_altman_of_a_normal_difference():
    difference = stats.norm(-0.16, 0.73).ppf(np.linspace(0, 1, 2002)[1:-1])
    figures = statistics.bland_altman(23 + difference, np.full(2000, 23))
    assert list(figures.values()) == pytest.approx([-0.16, -1.59, 1.27, 5.0], abs=0.01, rel=0.01)


@pytest.mark.parametrize("count", [9, 10, 19, 20, 101])
def test_conformal_radius_is_the_usual_rank_with_one_photograph_each(count):
    errors = np.random.default_rng(0).permutation(np.arange(1, count + 1)) * (-1.0) ** np.arange(
        count
    )
    assert statistics.conformal_radius(errors, np.arange(count)) == -(-9 * (count + 1) // 10)


def test_conformal_intervals_cover_new_patients():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        measured, estimated, who = study(rng, 30)
        radius = statistics.conformal_radius(estimated - measured, who)
        covered.append(2 * stats.norm.cdf(radius / np.hypot(0.6, 0.2)) - 1)
    assert 0.9 <= np.mean(covered) < 0.93
    assert statistics.conformal_radius(np.ones(80), np.arange(80) % 8) is None


def test_table_1_compares_patients_as_scipy_does():
    a, b = np.random.default_rng(0).normal([[23], [23.4]], 1, (2, 40))
    columns = [measurement.describe(x.repeat(2), np.arange(80) // 2, (22, 26)) for x in (a, b)]
    assert measurement.welch_p(*columns) == pytest.approx(
        stats.ttest_ind(a, b, equal_var=False).pvalue
    )
    assert columns[0]["subgroups"]["under 22"] == 2 * (a < 22).sum()
    groups = subgroups(np.array([21.99, 22, 26]), (22, 26))
    assert np.array_equal(list(groups.values()), np.eye(3))


def values_of(tmp_path, target, cells, plausible=()):
    lines = [f"path;{target}", *(f"{n}.jpg;{cell}" for n, cell in enumerate(cells))]
    (tmp_path / "m.csv").write_text("\n".join(lines), encoding="utf-8")
    targets = targets_of({"target": target, "plausible": plausible})
    return read_values(read_manifest(tmp_path / "m.csv"), targets)[:, 0]


@pytest.mark.parametrize(
    ("target", "cells"),
    [
        ("axial_length_mm", ["23.1", "23100", "24"]),
        ("Axial Length (mm)", ["23.1", "2.31", "24"]),
        ("SFCT (µm)", ["250", "0.25", "300"]),
        ("age", ["50", "fifty", "60"]),
        ("age", ["50", "-1", "60"]),
        ("iop", ["14", "15000", "16", "12", "18", "21"]),
        ("cells", ["900", "2,500", "800"]),
    ],
)
def test_a_wrong_unit_or_a_word_names_its_row(tmp_path, target, cells):
    with pytest.raises(InputError, match=r"m\.csv, line 3: "):
        values_of(tmp_path, target, cells)


def test_targets_as_users_write_them(tmp_path):
    np.testing.assert_array_equal(
        values_of(tmp_path, "AL", ["23,5", "", "NA"]), [23.5, np.nan, np.nan]
    )
    assert values_of(tmp_path, "axial_length_mm", ["3.2"], (2, 5)) == [3.2]
    with pytest.raises(InputError, match="no row has a value"):
        values_of(tmp_path, "age", ["", "-"])


def test_augmentation_keeps_apparent_scale():
    pixels = np.zeros((128, 128, 3), np.uint8)
    pixels[60:68, 30:38] = pixels[60:68, 90:98] = 150
    for seed in range(20):
        moved = augment(pixels, 0, np.random.default_rng(seed))[..., 0]
        a, b = ndimage.center_of_mass(moved, ndimage.label(moved > 5)[0], [1, 2])
        assert np.hypot(*np.subtract(a, b)) == pytest.approx(60, abs=0.2)


@pytest.mark.parametrize(("stages", "stride"), [(2, 8), (13, 16)])
def test_map_stride(stages, stride):
    assert heat_maps.map_stride(Regressor("inception_resnet_v2", 1, stages), 96) == stride


@pytest.mark.parametrize("sign", [1, -1])
def test_heat_lies_on_the_evidence_whichever_way_it_points(sign):
    activation, mask = np.full((18, 18), 23.0), np.ones((320, 320), bool)
    activation[4, 12] += 5 * sign
    heat = heat_maps.heat_of(activation, 23, 16, mask)
    # The receptive field of place i in that layer is centred on pixel 21 + 16 i.
    np.testing.assert_allclose(ndimage.center_of_mass(heat), (85, 213), atol=3)
    hot, other = heat_maps.hot_and_other_region(heat, mask, np.random.default_rng(0))
    assert heat[hot].sum() > 0.99 * heat.sum()
    assert not (hot & other).any()
    assert other.sum() == pytest.approx(hot.sum(), rel=0.04)
