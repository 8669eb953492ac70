from typing import TypeVar, final

_T = TypeVar("_T")

def detach(value: _T) -> _T: ...

@final
class Comparison:
    def plainly_fits(self, value: object, annotation: object) -> bool: ...
    def difference(self, value: object, image: object) -> str | None: ...
