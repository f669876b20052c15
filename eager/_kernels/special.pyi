from eager._core.loops import InnerLoop

LOOPS: dict[str, tuple[InnerLoop, InnerLoop]]
