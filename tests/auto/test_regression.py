"""The search's incremental algebra against the dense N×N formula for the evidence."""

import numpy as np
import pytest

from blr_dask.auto.design import Design
from blr_dask.auto.regression import Regression, SampleTerm

ROWS = 90
RANDOM = np.random.default_rng(0)


def dense(design):
    matrix = np.zeros((ROWS, design.size))
    np.add.at(matrix, (np.arange(ROWS), design.index), design.value)
    return matrix


def random_design(slots, size):
    return Design.of(RANDOM.integers(size, size=(slots, ROWS)), RANDOM.uniform(0.2, 1, (slots, ROWS)))


DESIGNS = [random_design(1, 4), random_design(2, 5), random_design(3, 3), random_design(1, 2)]
DESIGNS.append(DESIGNS[0].times(DESIGNS[1]))
TARGET = sum(dense(each) @ RANDOM.normal(size=each.size) for each in DESIGNS) + RANDOM.normal(size=ROWS)


def covariance(terms):
    return np.eye(ROWS) + sum(each.ratio * dense(each.design) @ dense(each.design).T for each in terms)


def evidence(terms):
    matrix = covariance(terms)
    return -ROWS / 2 * np.log(TARGET @ np.linalg.solve(matrix, TARGET)) - np.linalg.slogdet(matrix)[1] / 2


def started():
    return Regression(Design.of(np.zeros((1, ROWS), int), np.ones((1, ROWS))), TARGET)


def test_a_product_is_the_rowwise_product_without_its_empty_cells():
    whole = (dense(DESIGNS[0])[:, :, None] * dense(DESIGNS[1])[:, None]).reshape(ROWS, -1)
    np.testing.assert_allclose(dense(DESIGNS[-1]), whole[:, whole.any(axis=0)], rtol=1e-6)


def test_gains_and_residuals_are_exact_as_terms_are_added():
    model = started()
    for batch in DESIGNS[:2], DESIGNS[2:]:
        for trial in [model.trial(SampleTerm((), design)) for design in batch]:
            model.refresh(trial)
            gain = evidence([*model.terms, trial.term]) - evidence(model.terms)
            assert trial.term.gain + trial.term.excess == pytest.approx(gain, abs=1e-6)
            model.add(trial)
            expected = np.linalg.solve(covariance(model.terms), TARGET)
            np.testing.assert_allclose(model.residuals[:, 0] * model.spread, expected, atol=1e-7)
        before = evidence(model.terms)
        model.settle(lambda terms: None)
        assert evidence(model.terms) >= before - 1e-9


def test_each_loss_is_exact_given_the_drops_before_it():
    model = started()
    for design in DESIGNS:
        model.add(model.trial(SampleTerm((), design)))

    def weakest(terms):
        for term in terms:
            others = [each for each in model.terms if each is not term]
            loss = evidence(model.terms) - evidence(others)
            assert term.gain + term.excess == pytest.approx(loss, abs=1e-5)
        return terms[1] if len(terms) > 2 else None

    model.settle(weakest)
    assert [term.design for term in model.terms[1:]] == [DESIGNS[0], DESIGNS[-1]]
