"""The comparison on which the other tests rely."""

import numpy as np
import pytest

from tests.oracles import close


@pytest.mark.parametrize(
    ("actual", "expected", "gaps"),
    [
        ([1, np.nan], [1, np.nan], False),
        ([np.nan], [np.nan], True),
        ([1, 2], [1, np.nan], True),
        ([], 3, False),
        ([], [], False),
        ([1, np.inf], [2, np.inf], False),
    ],
)
def test_close_fails_where_nothing_or_too_little_is_compared(actual, expected, gaps):
    with pytest.raises(AssertionError):
        close(actual, expected, gaps=gaps)
