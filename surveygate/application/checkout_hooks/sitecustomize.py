"""Loaded into an application that runs in a temporary checkout. It runs on the application's Python, 3.8 or later.

An editable install in an environment outside the repository points to the working tree, which is the other side of the
comparison. This hook imports the checkout's version of each such module instead.
"""

# ruff: noqa: PTH110, PTH120  importing pathlib or typing would delay every process

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORKING_TREE, CHECKOUT = os.environ["SURVEYGATE_WORKING_TREE"], os.environ["SURVEYGATE_CHECKOUT"]
STANDARD_LIBRARY = os.path.dirname(os.__file__)


def redirect_path(path: str) -> str:
    if "/site-packages" in path or path.startswith(STANDARD_LIBRARY):
        return path
    real_path = os.path.realpath(path)
    return CHECKOUT + real_path[len(WORKING_TREE) :] if f"{real_path}/".startswith(f"{WORKING_TREE}/") else path


class CheckoutFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if not spec or not spec.has_location or not spec.origin:
            return spec
        origin = redirect_path(spec.origin)
        if origin == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named {name!r} in this commit, only in the working tree", name=name)
        return spec_from_file_location(name, origin)


later_paths = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
sys.path[:] = map(redirect_path, sys.path)
sys.meta_path.insert(0, CheckoutFinder())

# Run the `sitecustomize` that this one shadows.
shadowed_spec = PathFinder.find_spec("sitecustomize", later_paths)
if shadowed_spec and shadowed_spec.loader:
    shadowed_spec.loader.exec_module(module_from_spec(shadowed_spec))
