"""Under ``fast_math``: the common functions as polynomials, which vectorise and need no call."""

from typing import Any

TABLE: dict[tuple[str, Any], Any] = {}
