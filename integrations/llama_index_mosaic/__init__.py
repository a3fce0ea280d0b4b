"""Mosaic for LlamaIndex: knowledge, memory and budgets for query engines, chat engines and agents."""

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'llama_index_mosaic needs LlamaIndex. Install it with: pip install "mosaic-context[llama-index]"',
        name=error.name,
    ) from error

from llama_index_mosaic.agents.agent import MosaicAgent
from llama_index_mosaic.agents.tools import memory_tools, slot_tool
from llama_index_mosaic.conversion.messages import from_llama_index, to_llama_index
from llama_index_mosaic.engines.chat_engine import MosaicChatEngine
from llama_index_mosaic.engines.prompts import MosaicPromptTemplate
from llama_index_mosaic.engines.synthesizer import MosaicSynthesizer
from llama_index_mosaic.knowledge import KnowledgeFeed, MosaicRetriever
from llama_index_mosaic.limit.llm import with_limit
from llama_index_mosaic.memory.memory import MosaicMemory

__all__ = [
    "KnowledgeFeed",
    "MosaicAgent",
    "MosaicChatEngine",
    "MosaicMemory",
    "MosaicPromptTemplate",
    "MosaicRetriever",
    "MosaicSynthesizer",
    "from_llama_index",
    "memory_tools",
    "slot_tool",
    "to_llama_index",
    "with_limit",
]
