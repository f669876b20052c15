from eager._core.loops import InnerLoop

SCALE_LOOPS: list[InnerLoop]
SHARE_LOOPS: list[InnerLoop]
IMAG_LOOPS: list[InnerLoop]
COMPLEX_LOOPS: list[InnerLoop]
QUOTIENT_LOOPS: list[InnerLoop]
TURNED_LOOPS: list[InnerLoop]
WHERE_LOOPS: list[InnerLoop]
RELU_LOOPS: list[InnerLoop]
DIRECTION_LOOPS: list[InnerLoop]
CLIP_LOOPS: list[InnerLoop]
