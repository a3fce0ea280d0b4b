"""Giving the stand-ins of a fitted request their own forms again, or plain ones if it goes to another provider."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mosaic.compiler import wording
from mosaic.compiler.wire.conforming import is_foreign, takes_setting
from mosaic.compiler.wire.repair import prefixed, suffixed
from mosaic.compiler.wire.stand_ins import (
    PAUSE,
    PROVIDERS_OWN,
    STAND_IN,
    as_given,
    is_setting,
    is_stand_in,
    is_whole,
)
from mosaic.providers.rules import Rules
from mosaic.values.messages import Message, memoized
from mosaic.values.provider_blocks import UNSEEN

Edits = dict[int, list[Message]]
"""By a message's index, the messages that take its place."""


def with_notes_moved(messages: Sequence[Message]) -> Edits:
    """Take Mosaic's notes out of the results that must stay as they are, and leave out the results of pauses.

    A note goes before the turn's next result that is text or, if there is none, after the turn's question.
    """
    edits: Edits = {}
    notes = ""
    question = None
    for index, message in enumerate([*messages, wording.GO_ON]):  # a last question ends the last turn
        if message.role == "tool" and is_whole(message):
            notes += message.content.lstrip()
            if message.tool_call_id == PAUSE.tool_call_id:
                edits[index] = []
                edits[index - 1] = [memoized(messages[index - 1], _without_stand_ins, _without_stand_ins)]
        elif message.role == "tool" and notes:
            edits[index] = [memoized(message, (prefixed, notes), partial(prefixed, text=notes))]
            notes = ""
        elif message.role == "user" and not is_setting(message):
            if notes and question is not None:
                edits[question] = [memoized(messages[question], (suffixed, notes), partial(suffixed, text=notes))]
            notes = ""
            question = index
    return edits


def with_settings(messages: Sequence[Message], rules: Rules) -> Edits:
    """Make a system message of each setting that the provider takes. Of any other, only its text stays, as a note."""
    edits: Edits = {}
    previous_role = "system"
    for index, message in enumerate(messages):
        if not is_setting(message):
            previous_role = message.role
            continue
        following = next((later.role for later in messages[index:] if not is_setting(later)), "assistant")
        edits[index] = []
        if following == "assistant" and previous_role in ("system", "assistant"):  # it follows the user's side
            edits[index].append(wording.OPENER)
            previous_role = "user"
        if takes_setting(message, rules):
            edits[index].append(as_given(message))
        elif message.content:
            edits[index].append(Message("user", message.content))
    return edits


def with_own_forms(messages: Sequence[Message], rules: Rules) -> Edits:
    """Give calls and results the forms that they came in. For another provider, they stay ordinary ones."""
    edits: Edits = {}
    stays_ordinary = False
    answer = None  # the index of the user's message that the answers so far are gathered in
    for index, message in enumerate(messages):
        if message.role == "assistant":
            stays_ordinary = rules.refuses_calls or is_foreign(message, rules)
            answer = None
            if any(map(is_stand_in, message.tool_calls)):
                convert = _with_ordinary_calls if stays_ordinary else _without_stand_ins
                edits[index] = [memoized(message, convert, convert)]
        elif STAND_IN not in message.native:
            continue
        elif stays_ordinary:
            edits[index] = [memoized(message, _as_ordinary_result, _as_ordinary_result)]
        elif as_given(message).role == "user" and answer is not None:
            gathered = edits[answer][0]
            edits[answer] = [gathered.replace(content=[*gathered.blocks, *as_given(message).blocks])]
            edits[index] = []
        else:
            edits[index] = [as_given(message)]
            answer = index if as_given(message).role == "user" else None
    return edits


def _without_stand_ins(reply: Message) -> Message:
    return reply.replace(tool_calls=[call for call in reply.tool_calls if not is_stand_in(call)])


def _with_ordinary_calls(reply: Message) -> Message:
    return reply.replace(tool_calls=[replace(call, fields={}) for call in reply.tool_calls])


def _as_ordinary_result(stand_in: Message) -> Message:
    given = as_given(stand_in)
    content = (given.blocks or given.content) if is_whole(stand_in) else stand_in.content
    native = {key: value for key, value in given.native.items() if key not in (UNSEEN, PROVIDERS_OWN)}
    return stand_in.replace(content=content, fields=given.fields, native=native)
