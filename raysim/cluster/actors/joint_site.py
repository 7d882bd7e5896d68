"""The actor of a site that trains jointly."""

import asyncio
import time
from typing import Any

from raysim.cluster.actors.process import set_up_process
from raysim.cluster.actors.site import call_unless_refused
from raysim.joint.sites.messages import Output


class JointSiteActor:
    """Its methods are coroutines, so a site that is waiting out a delay still takes calls."""

    def __init__(self) -> None:
        set_up_process(threads=1)
        from raysim.joint.sites.training import TrainingSite

        self._site = TrainingSite()

    async def call(self, method: str, *arguments: Any) -> Any:
        return call_unless_refused(self._site, method, arguments)

    async def output_after(self, number: int, delay: float) -> tuple[Output, float]:
        """Its output once `delay` seconds have passed, and how long that really took to compute."""
        began = time.monotonic()
        output = self._site.output(number)
        took = time.monotonic() - began
        await asyncio.sleep(max(0, delay - took))
        return output, took
