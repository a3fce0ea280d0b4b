"""A run that fails or is stopped. What its tools did has happened, so their steps are stored with their writes."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from llama_index_mosaic.agents.run import RUN_KEY, Run, finish_run
from mosaic import MosaicError
from mosaic.turns.working_copies import messages_added

_logger = logging.getLogger("mosaic.llama_index")


@asynccontextmanager
async def keeping_steps(ctx: Any, *, keep_stopped: bool, on_error: bool = True) -> AsyncIterator[None]:
    """Store the workflow's run as far as it has come, if the block is cancelled or, with `on_error`, raises."""
    try:
        yield
    except asyncio.CancelledError:
        await asyncio.shield(keep_steps(ctx, is_stopped=keep_stopped))
        raise
    except Exception:
        if on_error:
            await keep_steps(ctx)
        raise


async def keep_steps(ctx: Any, *, is_stopped: bool = False) -> None:
    """End the workflow's run, and store it if a tool has run. One that `is_stopped` also keeps its reply so far."""
    run: Run | None = await ctx.store.get(RUN_KEY, default=None)
    if run is None or not run.is_open or run.is_ending:
        return
    has_results = run.early_results or any(message.role == "tool" for message in messages_added(run.context))
    if not (has_results or is_stopped):
        return
    run.is_ending = True  # each of the tools that run side by side is cancelled, and comes here
    try:
        run.context.add_messages(run.early_results)
        if is_stopped and run.reply_so_far:
            run.context.add_message("assistant", run.reply_so_far)
        await finish_run(ctx)
    except MosaicError:  # the caller is to see why the run failed
        _logger.exception("The steps of an agent's unfinished run could not be stored.")
