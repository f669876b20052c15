class Path:
    rank: int
    ndim: int
    size: int
    flat: bool
    broadcasts: bool
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def source_shape(self) -> tuple[int, ...]: ...
    def labels(self) -> tuple[str, str]: ...
