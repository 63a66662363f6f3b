import subprocess
import sys

SCRIPT = """
import sys
from surveygate.llm.http import _import_sdk
sdk = _import_sdk("openai")
assert sum(name.startswith("openai.types.") for name in sys.modules) < 50
assert sdk.types.Batch.model_construct(id="x").to_dict()["id"] == "x"
assert (sys.get_lazy_imports(), sys.get_lazy_imports_filter()) == ("normal", None)
"""


def test_sdk_types_load_on_first_use():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
