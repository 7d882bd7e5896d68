"""The server steps at fixed times on what has arrived. Slow clients work on across its steps."""

from dataclasses import dataclass

import raysim


@dataclass(frozen=True)
class Timer(raysim.Schedule):
    seconds: float = 60.0

    asynchronous = True

    def play(self, step):
        step.start(step.idle)
        end = step.now + self.seconds
        while step.wait(until=end):
            pass
