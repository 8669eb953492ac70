"""The machine that every recipe needs."""

from zabfast.recipes._claims import Claims
from zabfast.recipes._queues import Queues


class Coordination(Claims, Queues):
    """Host it as it is, or inherit from it. All its members' names begin with `recipe_`."""
