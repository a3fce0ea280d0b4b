"""The supported seam: all that an adapter may import beside the public names. See docs/adapters.md."""

from mosaic.agent_step import AgentStep
from mosaic.cache_markers import Marker, beside
from mosaic.caching import BoundedCache
from mosaic.compiler.repair import merged
from mosaic.compiler.request import KNOWLEDGE_MARK, Frame, OptionKeywords, Options, Request
from mosaic.compiler.wording import CITING, GROUNDING, MEDIA_OMITTED, escape_tags
from mosaic.current import enclosing_contexts, enter, running, running_context
from mosaic.flows import Io, awaiting, blocking, finish, in_thread
from mosaic.follow_ups import FollowUps, Queries
from mosaic.ledger import Ledger, LedgerCopy, Mirror
from mosaic.lenses import EVERYTHING, LensLike, as_lens
from mosaic.model import THINKING_BINDING_BETA, UNKNOWN_MODEL, Model
from mosaic.model_call import ModelCall, open_question, question_in
from mosaic.preparation.calls import on_side_call
from mosaic.providers.rules import ORIGIN, Api
from mosaic.retrieval import require_knowledge, swap_knowledge
from mosaic.session import ChatId, Session, context_for_query, is_in_a_tool, running_copy_of
from mosaic.settings import Settings
from mosaic.slot_tools import SlotTool
from mosaic.streams import astored_at_end, stored_at_end
from mosaic.syncing import (
    LastView,
    add_from_thread,
    add_in_turns,
    add_input,
    advance_to,
    catch_up,
    clear_messages,
    lent_to_thread,
    preamble_of,
    synchronize,
)
from mosaic.templating import HISTORY_MARK, TextTemplate, counted_as_text, slot_variables, tokens_of
from mosaic.turns import Turn, draft_of, messages_added, parallel_step, resume_changes, saved_changes, undone_on_error
from mosaic.values import blocks, checks
from mosaic.values.checks import thaw
from mosaic.values.knowledge import citation_in
from mosaic.values.messages import Content, Role, arguments_object, given_id, leading_system, plain_text, with_text
from mosaic.values.openai_format import media_block

__all__ = [
    "CITING",
    "EVERYTHING",
    "GROUNDING",
    "HISTORY_MARK",
    "KNOWLEDGE_MARK",
    "MEDIA_OMITTED",
    "ORIGIN",
    "THINKING_BINDING_BETA",
    "UNKNOWN_MODEL",
    "AgentStep",
    "Api",
    "BoundedCache",
    "ChatId",
    "Content",
    "FollowUps",
    "Frame",
    "Io",
    "LastView",
    "Ledger",
    "LedgerCopy",
    "LensLike",
    "Marker",
    "Mirror",
    "Model",
    "ModelCall",
    "OptionKeywords",
    "Options",
    "Queries",
    "Request",
    "Role",
    "Session",
    "Settings",
    "SlotTool",
    "TextTemplate",
    "Turn",
    "add_from_thread",
    "add_in_turns",
    "add_input",
    "advance_to",
    "arguments_object",
    "as_lens",
    "astored_at_end",
    "awaiting",
    "beside",
    "blocking",
    "blocks",
    "catch_up",
    "checks",
    "citation_in",
    "clear_messages",
    "context_for_query",
    "counted_as_text",
    "draft_of",
    "enclosing_contexts",
    "enter",
    "escape_tags",
    "finish",
    "given_id",
    "in_thread",
    "is_in_a_tool",
    "leading_system",
    "lent_to_thread",
    "media_block",
    "merged",
    "messages_added",
    "on_side_call",
    "open_question",
    "parallel_step",
    "plain_text",
    "preamble_of",
    "question_in",
    "require_knowledge",
    "resume_changes",
    "running",
    "running_context",
    "running_copy_of",
    "saved_changes",
    "slot_variables",
    "stored_at_end",
    "swap_knowledge",
    "synchronize",
    "thaw",
    "tokens_of",
    "undone_on_error",
    "with_text",
]
