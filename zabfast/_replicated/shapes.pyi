from typing import final

@final
class Shape:
    def check(self, value: object) -> None: ...

def shape_of(hint: object, known: dict[int, Shape] | None = None) -> Shape: ...
