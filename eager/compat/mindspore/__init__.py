"""MindSpore's names and conventions, on ``eager``. ``_paths.py`` says which module has which."""

from eager.compat import _imports

_imports.fill(__name__, globals())
