"""An ordinary function as a plan, so that programs that each call `fit` can train side by side."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from drbm_gp.engine import plans
from drbm_gp.engine.job import Job, Plan, Result, T


def as_plan(function: Callable[[], T]) -> Plan[T]:
    """The plan yields whatever jobs the function would train, apart from those that have checkpoints of their own.

    The function has a thread only so that it can wait in mid-call: it runs while its plan does, and at no other time.
    """
    asked: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    answered: queue.SimpleQueue[list[Result]] = queue.SimpleQueue()

    def hand_over(jobs: Mapping[plans.Name, Job]) -> Iterator[tuple[plans.Name, Result]]:
        asked.put(("jobs", list(jobs.values())))
        return zip(jobs, answered.get(), strict=True)

    def work() -> None:
        plans.SHARED_TRAINER.set(hand_over)
        try:
            asked.put(("result", function()))
        except BaseException as error:
            asked.put(("error", error))

    threading.Thread(target=work, daemon=True).start()
    while (message := asked.get())[0] == "jobs":
        answered.put((yield message[1]))
    if message[0] == "error":
        raise message[1]
    return message[1]
