"""The supported seam: what an adapter of your own needs beside the public names. See docs/adapters.md."""

from mosaic.basics.flows import Io, awaiting, blocking, finish, in_thread
from mosaic.calls.agent_step import AgentStep
from mosaic.calls.cache_markers import Marker
from mosaic.calls.model import Model
from mosaic.calls.model_call import ModelCall
from mosaic.calls.session import ChatId, Session, context_for_query
from mosaic.calls.settings import Settings
from mosaic.calls.slot_tools import SlotTool
from mosaic.compiler.request import KNOWLEDGE_MARK, Frame, OptionKeywords, Options
from mosaic.context.current import running, running_context
from mosaic.lenses import LensLike
from mosaic.providers.rules import Api
from mosaic.turns.streams import astored_at_end, stored_at_end
from mosaic.turns.turn import (
    Turn,
)

__all__ = [
    "KNOWLEDGE_MARK",
    "AgentStep",
    "Api",
    "ChatId",
    "Frame",
    "Io",
    "LensLike",
    "Marker",
    "Model",
    "ModelCall",
    "OptionKeywords",
    "Options",
    "Session",
    "Settings",
    "SlotTool",
    "Turn",
    "astored_at_end",
    "awaiting",
    "blocking",
    "context_for_query",
    "finish",
    "in_thread",
    "running",
    "running_context",
    "stored_at_end",
]
