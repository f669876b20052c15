"""A few hundred of the random Python functions that ``python_programs.py`` draws."""

import pytest
from python_programs import FINE, run


@pytest.mark.parametrize("first", range(0, 176, 22))
def test_random_functions_agree_with_a_loop_or_fall_back(first):
    verdicts = list(map(run, range(first, first + 22)))
    assert [each for each in verdicts if each not in FINE] == []
    assert verdicts.count("agrees") > 11
