import asyncio
import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mosaic.context import current

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The tests' own token counts use tiktoken directly, and must not download its vocabulary.
_llama_index = Path(importlib.util.find_spec("llama_index.core").origin).parent
os.environ["TIKTOKEN_CACHE_DIR"] = str(_llama_index / "_static" / "tiktoken_cache")
os.environ["LANGSMITH_TRACING"] = "false"
# Or else LlamaIndex makes the thread a loop that nothing closes.
asyncio.set_event_loop(None)


@pytest.fixture(autouse=True)
def no_abandoned_turns():
    """A turn that an earlier test dropped counts as open until it is collected."""
    current._Process.turns.clear()
