"""A quick additive fit of coarse terms, whose partial residuals show how each column should be encoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from blr_dask.arrays.block import Floats
from blr_dask.auto.encodings import Encoding
from blr_dask.features.basis import as_matrix

_FINEST = {"curve": 9, "trend": 17, "day": 24, "week": 7, "year": 12}  # weights, by the kind of encoding
_ROWS_A_LEVEL = 4  # the fewest, on average, for a factor to be included
_MOST_LEVELS = 30_000
_ITERATIONS = 40


def ridge_weights(
    designs: Sequence[sparse.csr_array], response: Floats, weights: Floats, iterations: int
) -> list[Floats]:
    """Each design's weights in a light ridge regression on them all, solved by LSQR."""
    whole = sparse.diags_array(np.sqrt(weights)) @ sparse.hstack(designs, format="csr")
    norms = np.sqrt(whole.power(2).sum(axis=0))
    norms[norms == 0] = 1.0
    damping = np.sqrt(whole.shape[1]) / whole.shape[0]
    scaled = lsqr(
        whole @ sparse.diags_array(1 / norms), response * np.sqrt(weights), damping, iter_lim=iterations
    )
    return np.split(scaled[0] / norms, np.cumsum([each.shape[1] for each in designs])[:-1])


def ridge_effects(
    designs: Sequence[sparse.csr_array], response: Floats, weights: Floats, iterations: int
) -> Floats:
    """(designs, rows): what each design contributes to that regression."""
    solution = ridge_weights(designs, response, weights, iterations)
    return np.array([design @ own for design, own in zip(designs, solution, strict=True)])


@dataclass(frozen=True)
class PilotFit:
    """One response's `residuals`, and the `effects` of each column that the fit included."""

    residuals: Floats
    effects: Mapping[str, Floats]

    def partial_residuals(self, column: str) -> Floats:
        """What the other columns leave unexplained."""
        return self.residuals + self.effects.get(column, 0.0)


def pilot_fits(encodings: Sequence[Encoding], responses: Floats, weights: Floats) -> list[PilotFit]:
    """A fit of each of the responses (count, rows)."""
    columns = []
    designs = [sparse.csr_array(np.ones((len(weights), 1)))]
    for encoding in encodings:
        for step in _coarse_steps(encoding, len(weights)):
            design = encoding.design(step)
            columns.append(encoding.column)
            designs.append(
                as_matrix((design.index.astype(np.uint32), design.value.astype(float)), design.size)
            )
    fits = []
    for response in responses:
        parts = ridge_effects(designs, response, weights, _ITERATIONS)
        effects: dict[str, Floats] = {}
        for column, part in zip(columns, parts[1:], strict=True):
            effects[column] = effects.get(column, 0.0) + part
        fits.append(PilotFit(response - parts.sum(axis=0), effects))
    return fits


def _coarse_steps(encoding: Encoding, rows: int) -> list[int]:
    """The finest resolution that is still coarse, and any line that follows far rows."""
    finest = min(
        rows // _ROWS_A_LEVEL, _MOST_LEVELS if encoding.kind == "levels" else _FINEST.get(encoding.kind, 0)
    )
    coarse = [step for step, each in enumerate(encoding.resolutions) if each.size <= finest]
    return [step for step in coarse if step == coarse[-1] or encoding.resolutions[step].role == "alone"]
