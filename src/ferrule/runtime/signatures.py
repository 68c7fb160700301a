"""Reading a user's function alike on every Python."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def inspect_signature(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 annotations are evaluated here. If one names a missing type, they all come as text."""
    try:
        return inspect.signature(function)
    except NameError:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            return inspect.signature(function, annotation_format=Format.STRING)
        raise
