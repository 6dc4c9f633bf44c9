"""What users stored with commit 973a79f still opens, and gives the live objects' results."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import leafrefit
from tests.compatibility.format_3.save import compute_outputs, get_inputs

DIRECTORY = Path(__file__).parent / "format_3"
PICKLES = pickle.loads(gzip.decompress((DIRECTORY / "models.pickle.gz").read_bytes()))
EXPECTED = json.loads(gzip.decompress((DIRECTORY / "predictions.json.gz").read_bytes()))
MODEL_NAMES = [name for name in PICKLES if not name.endswith(("init_", "distribution"))]


def assert_expected_outputs(name, stored):
    np.testing.assert_allclose(compute_outputs(name, stored), EXPECTED[name], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", PICKLES)
def test_stored_object_gives_same_outputs_after_round_trip(name):
    stored = pickle.loads(PICKLES[name])
    assert_expected_outputs(name, stored)
    assert_expected_outputs(name, pickle.loads(pickle.dumps(stored)))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_stored_model_can_be_refitted_and_trained_again(name):
    model = pickle.loads(PICKLES[name])
    X, y, row_keywords = get_inputs(name)
    assert_expected_outputs(name, leafrefit.refit(model, X, y, decay=1, **row_keywords))
    retrained = clone(model).fit(X, y, **row_keywords)
    assert compute_outputs(name, retrained).shape == np.shape(EXPECTED[name])
