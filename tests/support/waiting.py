"""Waiting for work in the background. A fixed pause is too long on an idle machine and too short on a busy one."""

import asyncio
import time

PATIENCE_SECONDS = 30


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


async def await_until(condition):
    await asyncio.to_thread(wait_until, condition)
