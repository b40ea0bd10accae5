"""Found through PYTHONPATH by every Python of the job. It starts the probe if and when torch is imported.

A job may start any Python, so this file keeps to syntax that all of them read.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_oomless_probe"  # not "oomless": the job's environment may hold another release of it


def _load_probe():  # type: () -> None
    import importlib
    import importlib.util

    folder = os.path.dirname(_HERE)
    spec = importlib.util.spec_from_file_location(
        _PACKAGE, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    imports = importlib.import_module(_PACKAGE + ".imports")
    imports.when_imported("torch", lambda _: importlib.import_module(_PACKAGE + ".start").start())
    importlib.import_module(_PACKAGE + ".heartbeat").install()


def _step_aside():  # type: () -> None
    """Leave the search path as it would have been, and run the sitecustomize that this one hides."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


try:
    if sys.hexversion >= 0x03080000 and os.environ.get("OOMLESS_CHANNEL"):
        _load_probe()
finally:
    _step_aside()
