from eager._core.dispatch import Primitive

class Entropy(Primitive):
    def __init__(self, name: str) -> None: ...
