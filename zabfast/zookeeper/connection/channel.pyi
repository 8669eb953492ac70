from typing import final

@final
class Traffic:
    received: int
    sent: int
    bytes_received: int
    timed: int
    total_latency: float
    min_latency: float
    max_latency: float
    def reset(self) -> None: ...
