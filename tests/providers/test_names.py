"""The names of speakers and tools that a provider would refuse."""

import re

from mosaic import Message, ToolCall
from mosaic.compiler.wire.conforming import conformed
from mosaic.providers.rules import GPT


def speaker(name):
    return conformed(Message("user", "Hello", name=name), GPT).name


def tool(name):
    call = ToolCall(id="a", name=name, arguments="{}")
    return conformed(Message("assistant", "", tool_calls=[call]), GPT).tool_calls[0].name


def test_only_refused_characters_are_replaced():
    assert [speaker(name) for name in ("张 三", "李 四", "Dr. José O'Neil")] == ["张_三", "李_四", "Dr._José_O'Neil"]
    assert tool("files.read") == "files_read"


def test_speakers_stay_distinct():
    names = ["a_b", "a/b", "a|b", "a\ud83db", "a " * 40 + "x", "a " * 40 + "y"]
    sent = {speaker(name) for name in names}
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[^\s<|\\/>\ud83d]{1,64}", name) for name in sent)


def test_tools_stay_distinct():
    names = ["查询", "删除", "a" * 70 + "x", "a" * 70 + "y"]
    sent = {tool(name) for name in names}
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in sent)
