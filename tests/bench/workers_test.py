"""A job that fails, crashes or hangs costs only its own result."""

import functools
import os
import time
import unittest
from collections.abc import Callable

from catalogue.workers import JobError, Worker


class WorkerTest(unittest.TestCase):
    def setUp(self) -> None:
        self.worker = Worker(os.getpid)
        self.addCleanup(self.worker.close)

    def test_jobs_share_a_process(self) -> None:
        self.assertEqual(self.worker.call(os.getpid, 30), self.worker.call(os.getpid, 30))

    def test_a_new_process_follows_each_failure(self) -> None:
        jobs: dict[str, Callable[[], object]] = {
            "ValueError": functools.partial(int, "many"),
            "status 3": functools.partial(os._exit, 3),
            "timed out": functools.partial(time.sleep, 60),
        }
        for message, job in jobs.items():
            before = self.worker.call(os.getpid, 30)
            with self.assertRaisesRegex(JobError, message):
                self.worker.call(job, 1)
            self.assertNotEqual(self.worker.call(os.getpid, 30), before)


if __name__ == "__main__":
    unittest.main()
