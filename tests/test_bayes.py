"""The formulas of the Bayes chapter against slow ones, and what they refuse."""

import itertools
import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from vlmuq.bayes.coin import SPADE, Detector, update
from vlmuq.bayes.explorable import Explorable
from vlmuq.bayes.lines import fit_lines, predict, sample
from vlmuq.bayes.stand_in import drip_rate, laplace, missed
from vlmuq.stats.plots import panels


def test_scans_in_any_order_give_the_posterior_of_all_at_once():
    prior, scans = np.array([0.5, 0.3, 0.2]), [(0, True), (1, False), (0, False), (2, True)]
    joint = prior * [0.7 * 0.9 * 0.3 * 0.1, 0.1 * 0.3 * 0.9 * 0.1, 0.1 * 0.9 * 0.9 * 0.7]
    for order in itertools.permutations(scans):
        belief = prior
        for patch, beep in order:
            belief = update(belief, Detector(0.7, 0.1).likelihood(patch, beep, 3))
        assert_allclose(belief, joint / joint.sum())


def test_a_spade_settles_a_patch_and_a_useless_detector_nothing():
    assert_allclose(update([2, 1, 1], SPADE.likelihood(0, False, 3)), [0, 0.5, 0.5])
    assert_allclose(update([2, 1, 1], SPADE.likelihood(1, True, 3)), [0, 1, 0])
    assert_allclose(update([3, 1], Detector(0.4, 0.4).likelihood(1, True, 2)), [0.75, 0.25])


@pytest.mark.parametrize("x", [[], [1.0], [2.0, 2.0, 2.0], np.linspace(-4, 9, 40)])
def test_the_fan_equals_conditioning_a_dense_gaussian(x):
    x, probes = np.array(x), np.array([-7.0, 0.0, 2.0])
    y = np.random.default_rng(0).normal(size=len(x))

    def kernel(a, b):
        return (1 + np.outer(a, b)) / 0.4

    gain = kernel(probes, x) @ np.linalg.inv(kernel(x, x) + 0.3**2 * np.eye(len(x)))
    mean, variance = predict(fit_lines(x, y, noise=0.3, prior_precision=0.4), probes)
    assert_allclose(mean, gain @ y, atol=1e-8)
    assert_allclose(variance, np.diag(kernel(probes, probes) - gain @ kernel(x, probes)), atol=1e-7)


def test_samples_have_the_covariance_and_predictions_the_shape_asked_for():
    posterior = fit_lines([1, 2], [0, 3], noise=0.5)
    offsets = sample(posterior, np.eye(2)) - posterior.mean
    assert_allclose(offsets.T @ offsets, posterior.covariance)
    for shape in [(), (0,), (3, 2)]:
        assert [part.shape for part in predict(posterior, np.ones(shape))] == [shape, shape]


def test_laplace_recovers_a_correlated_gaussian():
    mean, curvature = np.array([1, -2, 3]), np.array([[2, 1, 0], [1, 3, -1], [0, -1, 1]])
    found = laplace(lambda w: (w - mean) @ curvature @ (w - mean) / 2, [0, 0, 0])
    assert_allclose(found.mean, mean, atol=1e-5)
    assert_allclose(found.covariance, np.linalg.inv(curvature), atol=1e-5)


def test_laplace_sees_only_the_nearest_peak():
    for start in (-0.7, 0.7):
        found = laplace(lambda w: (w[0] ** 2 - 1) ** 2, start)
        assert_allclose([*found.mean, *found.covariance[0]], [np.sign(start), 1 / 8], rtol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 17, 1000])
def test_missed_belief_is_half_the_area_between_the_curves(n):
    rates = 1 + np.linspace(-10, 30, 200_001) / n**0.5
    exact = (rates.clip(0) * np.exp(1 - rates)) ** n
    exact /= integrate.trapezoid(exact, rates)
    area = integrate.trapezoid(abs(exact - drip_rate(n)[1].pdf(rates)), rates)
    assert missed(n) == pytest.approx(area / 2, rel=1e-5)


def test_missed_belief_keeps_its_digits_for_huge_samples():
    assert missed(10**9) == pytest.approx((2 / np.pi / 10**9) ** 0.5 / 3, rel=1e-3)


@pytest.mark.parametrize(
    ("function", "arguments", "complaint"),
    [
        (update, ([0.5, 0.5], [1]), "one length"),
        (update, ([[1]], [[1]]), "one length"),
        (update, ([-1, 2], [-1, 1]), "not negative"),
        (update, ([1, 1], [np.nan, 1]), "finite"),
        (update, ([1, 0], [0, 1]), "impossible"),
        (Detector, (1.1, 0.2), "between 0 and 1"),
        (Detector, (0.9, np.nan), "between 0 and 1"),
        (SPADE.likelihood, (-1, True, 3), "from 0 to 2"),
        (SPADE.likelihood, (3, True, 3), "from 0 to 2"),
        (SPADE.likelihood, (0.5, True, 3), "from 0 to 2"),
        (fit_lines, ([1, 2], [1], 1), "one length"),
        (fit_lines, ([1], [np.inf], 1), "finite"),
        (fit_lines, ([1], [1], 0), "positive"),
        (fit_lines, ([1], [1], 1, -1), "positive"),
        (laplace, (lambda w: np.inf, [0]), "finite"),
        (laplace, (lambda w: w @ w, [1], 0), "step"),
        (laplace, (lambda w: w[0], [1]), "no peak"),
        (laplace, (lambda w: w[0] ** 2, [1, 1]), "no peak"),
        (laplace, (lambda w: w[0] if w[0] > 0 else np.inf, [1]), "no peak"),
        (missed, (0,), "found 0"),
        (missed, (1.5,), "found 1.5"),
        (missed, (np.nan,), "found nan"),
        (Explorable, ("common", {}, None, ""), "there are coin, lines, stand_in"),
    ],
)
def test_bad_input_is_refused(function, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        function(*arguments)


def test_settings_and_description_survive_as_html():
    text, tags = 'p < q & "q" > </div>', {}
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.setdefault(tag, dict(attributes))
    parser.feed(Explorable("coin", {"note": text}, panels()[0], text).html)
    assert json.loads(tags["div"]["data-settings"]) == {"note": text}
    assert tags["img"]["alt"] == text


def test_the_chapter_needs_no_torch():
    script = (
        "import sys, vlmuq.bayes.coin, vlmuq.bayes.explorable, vlmuq.bayes.stand_in;"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
