import copy
import json

import pytest
from anthropic.types import TextBlock
from openai.types.chat import ChatCompletionMessage

from mosaic import ContextManager, Message, fit, from_openai, to_openai

CALL = {"id": "c1", "type": "function", "function": {"name": "tides", "arguments": '{ "port":"Oban"'}}
MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "\ud83d {braces}", "name": "ailsa"},
    {"role": "user", "content": ""},
    {"role": "user", "content": []},
    {"role": "user", "content": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
    {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AA==", "format": "mp3"}}]},
    {"role": "user", "content": [{"type": "file", "file": {"file_id": "f1"}}, {"type": "novel", "x": [1]}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "assistant", "content": "", "tool_calls": [CALL | {"extra_content": {"signature": "s"}}]},
    {"role": "assistant", "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]},
    {"role": "assistant", "content": None, "refusal": "No.", "tool_calls": None, "name": None},
    {"role": "assistant", "content": "a", "tool_calls": [], "reasoning_content": "hm"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "tides", "input": {}}]},
    {"role": "tool", "content": "", "tool_call_id": "c1", "name": "tides"},
]


@pytest.mark.parametrize("message", MESSAGES, ids=range(len(MESSAGES)))
def test_a_message_comes_back_as_it_was_even_from_storage(ctx, message):
    given = copy.deepcopy(message)
    assert to_openai(from_openai([given])) == [message] == [given]
    ctx.add_messages([given])
    other = ContextManager()
    other.restore(json.loads(json.dumps(ctx.snapshot())))
    assert to_openai(other.all_messages()) == [message]


def test_the_sdks_reply_can_be_added_as_it_is(ctx):
    ctx.add_messages([ChatCompletionMessage.model_validate({"role": "assistant", "tool_calls": [CALL]})])
    assert to_openai(ctx.all_messages()) == [{"role": "assistant", "tool_calls": [CALL]}]


def test_written_dicts_are_the_callers_to_change():
    message = Message("user", [{"type": "text", "text": "a"}], tags={"private": 1}, metadata={"private": 2})
    to_openai([message])[0]["content"][0]["text"] = "b"
    assert to_openai([message]) == [{"role": "user", "content": [{"type": "text", "text": "a"}]}]


def test_a_dict_may_hold_the_sdks_calls_and_blocks():
    calls = ChatCompletionMessage.model_validate({"role": "assistant", "tool_calls": [CALL]}).tool_calls
    reply = {"role": "assistant", "content": [TextBlock(type="text", text="Looking.")], "tool_calls": calls}
    result = {"role": "tool", "content": "Low at noon.", "tool_call_id": "c1"}
    sent = fit([{"role": "user", "content": "Tides?"}, reply, result], limit=500, model="gpt-4o").to_openai()
    assert sent[1] == {"role": "assistant", "content": [{"type": "text", "text": "Looking."}], "tool_calls": [CALL]}


def test_an_empty_list_of_calls_is_not_sent_since_openai_refuses_it(ctx):
    ctx.add_messages([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello", "tool_calls": []}])
    assert ctx.compile(limit=500, question="And?").to_openai()[1] == {"role": "assistant", "content": "Hello"}
