"""LlamaIndex's own engines, and a slot and a tool, for the tests of `MosaicMemory`."""

import pytest
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine

from mosaic import Slot
from tests.llama_index_adapter.support import (
    Echo,
)

PRODUCT = Slot("product", str)
ENGINES = {
    "simple": lambda **keywords: SimpleChatEngine.from_defaults(**keywords),
    "context": lambda **keywords: ContextChatEngine.from_defaults(Echo(), **keywords),
    "condense": lambda **keywords: CondensePlusContextChatEngine.from_defaults(Echo(), **keywords),
}
engines = pytest.mark.parametrize("make_engine", ENGINES.values(), ids=ENGINES)


def lookup(part: str) -> str:
    """Look a part up."""
    return f"{part} is in stock"
