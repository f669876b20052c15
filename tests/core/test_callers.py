"""What the package does may depend on who calls only where ``_core/callers.py`` says so."""

import re

from places import ROOT

# No other file looks at the stack. None of the others asks which library is on it.
READERS = {
    "eager/_core/callers.py",
    "eager/_core/frames.py",  # for the user's line, in errors and warnings
    "eager/compat/_bridge.py",  # for whether a missing name is being imported, which words the error
    "eager/distributed/watchdog.py",  # for whether the program has ended, and to show where a rank left
    "eager/graph/lazy.py",  # for the statement of the user's that is changing an attribute
}


def test_only_the_named_files_read_the_stack():
    sources = [path for top in ("eager", "pyx") for path in (ROOT / top).rglob("*.*")]
    texts = {path: path.read_text() for path in sources if path.suffix in (".py", ".pyx", ".pxi")}
    reading = re.compile(r"_getframe|f_back|currentframe|inspect\.stack|extract_stack|walk_stack|PyEval_GetFrame")
    assert {path.relative_to(ROOT).as_posix() for path, text in texts.items() if reading.search(text)} == READERS
