"""The GitHub Action's entry point. Run it with `python -I`, so that nothing is imported from the workspace."""

import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # which -I leaves out

try:
    from surveygate.github.action import main
except Exception:
    traceback.print_exc()
    sys.exit(3)  # Python's own exit code, 1, would mean drift

main()
