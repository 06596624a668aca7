"""Processes that may crash or hang without ending the one that uses them."""

import multiprocessing
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

Result = TypeVar("Result")


class JobError(Exception):
    """Says in one line how a job ended."""


def summary(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def _serve(pipe: Connection, start: Callable[[], object]) -> None:
    start()
    while True:
        try:
            job, seconds = pipe.recv()
        except EOFError:
            return
        signal.alarm(seconds)  # With no handler, it also ends a process that is stuck in the driver.
        try:
            reply = job()
        except Exception as error:
            traceback.print_exc(limit=-4)
            reply = JobError(summary(error))
        signal.alarm(0)
        pipe.send(reply)


class Worker:
    """Runs jobs one at a time. After one fails, the next gets a new process, since a GPU's faults are sticky."""

    def __init__(self, start: Callable[[], object]) -> None:
        self._start = start
        self._running: tuple[BaseProcess, Any] | None = None

    def open(self) -> tuple[BaseProcess, Any]:
        """Doesn't wait for the process's imports."""
        if self._running is None:
            context = multiprocessing.get_context("spawn")
            near, far = context.Pipe()
            process = context.Process(target=_serve, args=(far, self._start), daemon=True)
            process.start()
            far.close()
            self._running = process, near
        return self._running

    def close(self) -> None:
        if self._running is not None:
            process, pipe = self._running
            self._running = None
            process.kill()
            process.join()
            pipe.close()

    def call(self, job: Callable[[], Result], seconds: int) -> Result:
        process, pipe = self.open()
        try:
            pipe.send((job, seconds))
            reply: Result | JobError = pipe.recv() if pipe.poll(seconds + 60) else JobError("its process didn't start")
        except (EOFError, OSError):
            process.join(10)
            code = process.exitcode
            reply = JobError("it timed out" if code == -signal.SIGALRM else f"its process ended with status {code}")
        if isinstance(reply, JobError):
            self.close()
            raise reply
        return reply
