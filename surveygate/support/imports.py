"""Defer the imports by which a dependency loads code that surveygate does not use."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock

_LOCK = RLock()  # the settings are global, so two threads must not restore them out of order


@contextmanager
def defer_imports(is_deferred: Callable[[str, str], bool]) -> Iterator[None]:
    """Make each top-level import in this context lazy if `is_deferred(importer_name, imported_name)`."""
    with _LOCK:
        previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
        sys.set_lazy_imports_filter(lambda importer, imported_name, _: is_deferred(importer or "", imported_name))
        sys.set_lazy_imports("all")
        try:
            yield
        finally:
            sys.set_lazy_imports(previous_mode)
            sys.set_lazy_imports_filter(previous_filter)
