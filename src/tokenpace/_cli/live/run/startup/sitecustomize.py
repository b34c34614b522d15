"""`tokenpace run` puts this folder on PYTHONPATH, so that every Python below it runs this file as it starts.

That may be any Python 3, with or without tokenpace, so the file keeps to old syntax and the standard library.
"""

import os
import sys


def _run_the_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name on its path."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        # The import that is running this file expects to find a module there.
        sys.modules.setdefault(__name__, this)


def _instrument() -> None:
    try:
        import tokenpace

        tokenpace.instrument()
    except Exception as error:
        missing = isinstance(error, ImportError) and error.name == "tokenpace"
        cause = "tokenpace is not installed for it" if missing else str(error)
        sys.stderr.write("tokenpace: " + sys.executable + " runs unmeasured: " + cause + "\n")


try:
    _run_the_hidden_sitecustomize()
finally:
    _instrument()
