"""What users stored with commit 1293d21 still opens, and predicts as the live models did."""

import gzip
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import leafrefit
from tests.compatibility.format_2.save import ESTIMATORS, LOSSES, POSITIVE, X, predictions

DIRECTORY = Path(__file__).parent / "format_2"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", ["stored", "made with the installed libraries"])
def test_pickles_predict_and_update_as_before(source, released, tmp_path):
    directory = DIRECTORY if source == "stored" else tmp_path
    if source != "stored":
        code = released("1293d21")
        command = [sys.executable, DIRECTORY / "save.py", directory]
        subprocess.run(command, cwd=code, env=os.environ | {"PYTHONPATH": code}, check=True)
    stored = pickle.loads(gzip.decompress((directory / "models.pickle.gz").read_bytes()))
    expected = json.loads(gzip.decompress((directory / "predictions.json.gz").read_bytes()))
    assert pickle.loads(stored.pop("losses")) == LOSSES
    assert stored.keys() == expected.keys()
    for name, model in ((name, pickle.loads(data)) for name, data in stored.items()):
        default = None, None, X, POSITIVE, None
        _, _, features, y, margin = ESTIMATORS.get(name.partition(": ")[2], default)
        per_row = {} if margin is None else {"base_margin": margin}
        kept = leafrefit.refit(model, features, y, decay=1, **per_row)
        # Our LGBMRegressor now puts each row's levels in order.
        wanted = np.sort(expected[name]) if name.endswith("levels") else expected[name]
        for each in (model, pickle.loads(pickle.dumps(model)), kept):
            np.testing.assert_allclose(predictions(name, each), wanted, rtol=1e-5, atol=1e-5)
        assert predictions(name, clone(model).fit(features, y, **per_row)).shape == np.shape(wanted)
