"""One chat that moves between providers."""

from types import SimpleNamespace

import pytest
from langchain_core.messages import HumanMessage
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

from llama_index_mosaic import MosaicChatEngine
from mosaic import ContextManager
from tests.contract.chats import tool_exchange
from tests.llama_index_adapter.support import Model, prose
from tests.providers.chats import Chat, calling
from tests.providers.clients import LANGCHAIN, LLAMA_INDEX, picture


def question(turn, clients):
    text, image = prose(20, f"question{turn}"), picture(320, 320, shade=turn)
    if turn % 3:
        return text
    if clients is LANGCHAIN:
        return HumanMessage([{"type": "text", "text": text}, image]).content
    data = image["image_url"]["url"].partition(",")[2]
    return ChatMessage(blocks=[TextBlock(text=text), ImageBlock(image=data, image_mimetype="image/png")])


@pytest.mark.parametrize("clients", [LANGCHAIN, LLAMA_INDEX], ids=["langchain", "llama_index"])
@pytest.mark.parametrize("limit", [6000, pytest.param(24_000, marks=pytest.mark.slow)])
async def test_a_hundred_turns_with_a_new_provider_every_ten_are_never_refused(provider, clients, limit):
    provider.limit, provider.respond = limit, calling(lambda turn: turn % 3)
    models, chat = (
        [client(provider) for client in clients.values()],
        Chat(limit=limit, retrieves=True, system="Be brief."),
    )
    for turn in range(100):
        await chat.ask(models[turn // 10 * 5 % len(models)], question(turn, clients))
    assert (provider.refusals, len(provider.requests)) == ([], 200)
    assert {request.dialect for request in provider.requests} == set(clients)
    assert all(any(t.images for r in provider.requests if r.dialect == api for t in r.turns) for api in clients)


@pytest.mark.parametrize("clients", [LANGCHAIN, LLAMA_INDEX], ids=["langchain", "llama_index"])
async def test_every_provider_takes_every_others_replies(provider, clients):
    provider.respond, chat = calling(1, words=5), Chat(limit=30_000, system="Be brief.", result=5)
    for client in [*clients.values()] * 2:
        await chat.ask(client(provider))
    assert provider.refusals == []
    assert sum(len(turn.results) for turn in provider.requests[-1].turns) == 2 * len(clients)


async def test_a_shortened_reply_keeps_the_id_that_its_reasoning_needs(provider):
    provider.respond, chat = calling(0, words=3000), Chat(limit=2000, system="Be brief.", recall=False)
    for _ in range(2):
        await chat.ask(LANGCHAIN["responses"](provider))
    kinds = [(item.get("type"), item.get("id")) for item in provider.requests[-1].body["input"]]
    assert (provider.refusals, kinds[2:4]) == ([], [("reasoning", "rs_1"), ("message", "msg_1")])


@pytest.mark.parametrize(
    "client",
    [
        lambda provider: LANGCHAIN["responses"](provider, use_previous_response_id=True),
        lambda provider: LLAMA_INDEX["responses"](provider, track_previous_responses=True),
    ],
)
async def test_the_server_is_not_left_to_keep_the_chat(provider, client):
    provider.respond, chat, llm = calling(1), Chat(limit=4000), client(provider)
    for _ in range(2):
        await chat.ask(llm)
    assert (provider.refusals, len(provider.requests[-1].turns)) == ([], 8)


def test_vertex_gets_no_ids_of_mosaics_making():
    class Vertex(Model):  # its real client cannot be installed beside LangChain's
        _client = SimpleNamespace(vertexai=True)

        @classmethod
        def class_name(cls):
            return "GenAI"

    llm, context = Vertex(name="gemini-3-pro"), ContextManager()
    context.add_messages(tool_exchange("One", "find") + tool_exchange("Two", "find"))
    MosaicChatEngine(llm=llm, context=context).chat("And?")
    calls = [block.tool_call_id for m in llm.requests[0] for block in m.blocks if isinstance(block, ToolCallBlock)]
    assert calls == [m.additional_kwargs["tool_call_id"] for m in llm.requests[0] if m.role == "tool"] == ["find"] * 2
