import os
import subprocess
import sys

SCRIPT = """
import os, psutil
from surveygate.support.process import configure_process
configure_process()
import numpy
print(psutil.Process().num_threads(), "OPENBLAS_NUM_THREADS" in os.environ)
"""


def test_blas_starts_no_threads_and_application_environment_is_unchanged():
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split() == [b"1", b"False"]
