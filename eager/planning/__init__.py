"""From a Block to a plan: the launches of its kernels, with buffers and jumps."""

from typing import Any

from eager import ir


def _evaluator_of(block: Any) -> Any:
    from eager.planning.tiers import evaluator_of  # kept out of `import eager`

    return evaluator_of(block)


ir.evaluator_of = _evaluator_of
