"""Seconds spent, by stage."""

from time import perf_counter


class Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._running: list[tuple[str, float]] = []

    def __call__(self, stage: str) -> "Clock":
        """`with clock(stage):` charges the time inside to that stage, and not to one that encloses it."""
        self._running.append((stage, perf_counter()))
        return self

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        stage, start = self._running.pop()
        self.charge(stage, perf_counter() - start)

    def charge(self, stage: str, seconds: float) -> None:
        """Give seconds to a stage, and take them from the one that is running."""
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds
        if self._running:
            outer, start = self._running[-1]
            self._running[-1] = outer, start + seconds

    def __iadd__(self, other: "Clock") -> "Clock":
        for stage, seconds in other.seconds.items():
            self.charge(stage, seconds)
        return self
