"""Keeps a library from loading its optional dependencies."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hidden(*modules: str) -> Iterator[None]:
    """Unless they are loaded already, these seem not to be installed. Other threads still find them."""
    thread = threading.get_ident()

    class Veil:
        def find_spec(self, name: str, path: object, target: object = None) -> None:
            if name in modules and threading.get_ident() == thread:
                raise ModuleNotFoundError(name=name)

    veil = Veil()
    sys.meta_path = [veil, *sys.meta_path]  # a new list, because another thread may be walking the old one
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not veil]
