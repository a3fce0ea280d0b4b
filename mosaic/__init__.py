"""Context management for LLM applications."""

from typing import TYPE_CHECKING

from mosaic.budget import BudgetResult, TokenBudget
from mosaic.calls.history_tools import HistoryTools
from mosaic.calls.lists.fit import fit
from mosaic.calls.memory_tools import MemoryTools
from mosaic.compiler.prompt import Prompt
from mosaic.compiler.reporting.report import Report
from mosaic.context.current import current_context
from mosaic.context.manager import ContextManager
from mosaic.counting.meter import MessageCounter, define_model
from mosaic.errors import (
    BudgetError,
    ConflictError,
    InputError,
    MosaicError,
    OwnershipError,
    SlotValueError,
    SnapshotError,
    StoreError,
    TransactionError,
)
from mosaic.lenses import Lens, define_lens
from mosaic.store.store import Store
from mosaic.values.knowledge import KnowledgeChunk
from mosaic.values.memories import Memory
from mosaic.values.messages import Message, ToolCall
from mosaic.values.openai_format import from_openai, to_openai
from mosaic.values.slots import Slot
from mosaic.values.text import estimate_tokens
from mosaic.views import View, render_conversation_summary, render_router_context

if TYPE_CHECKING:
    from mosaic.loading import load_transcript
else:

    def __getattr__(name: str) -> object:
        """The readers of files are imported only by a program that loads one."""
        if name != "load_transcript":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mosaic.loading import load_transcript

        return load_transcript

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "BudgetError",
    "BudgetResult",
    "ConflictError",
    "ContextManager",
    "HistoryTools",
    "InputError",
    "KnowledgeChunk",
    "Lens",
    "Memory",
    "MemoryTools",
    "Message",
    "MessageCounter",
    "MosaicError",
    "OwnershipError",
    "Prompt",
    "Report",
    "Slot",
    "SlotValueError",
    "SnapshotError",
    "Store",
    "StoreError",
    "TokenBudget",
    "ToolCall",
    "TransactionError",
    "View",
    "current_context",
    "define_lens",
    "define_model",
    "estimate_tokens",
    "fit",
    "from_openai",
    "load_transcript",
    "render_conversation_summary",
    "render_router_context",
    "to_openai",
]
