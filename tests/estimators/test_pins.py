import json

import numpy as np
import pytest

from tests.fixtures.pins import FITS, RECORD, outcome


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_small_fit_gives_what_it_gave(name):
    np.testing.assert_allclose(outcome(name), json.loads(RECORD.read_text())[name], atol=2e-3)
