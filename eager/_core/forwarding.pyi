from typing import Any

class Forwarding:
    _eager_hooks: Any
    construct: Any
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
