"""No ordinary job reaches for the network."""

import pytest
from support import python

WATCH_THE_IMPORT = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
"""


@pytest.mark.parametrize("job", ["import n2v; n2v.denoise(n2v.sample(), time=0)", "import n2v.prediction.predictor"])
def test_telemetry_is_off_before_onnxruntime_is_imported(job):
    assert python(WATCH_THE_IMPORT + job + "; import onnxruntime", ORT_DISABLE_TELEMETRY="0") == "1\n"
