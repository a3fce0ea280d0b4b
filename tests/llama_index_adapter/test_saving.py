"""A memory inside a workflow `Context`, which writes it out and rebuilds it on every reuse."""

import gc
import json
import pickle
import subprocess
import sys

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.workflow import Context

from llama_index_mosaic import MosaicAgent, MosaicMemory
from mosaic import ContextManager, InputError, Slot, Store, StoreError, define_lens
from tests.llama_index_adapter.support import openai, small_talk, stored, texts, user

PRODUCT = Slot("product", str)
PUBLIC = define_lens("public", messages={"filter": lambda message: "secret" not in message.content})

SECOND_TURN = """
import asyncio, json, sys
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

async def main():
    agent = FunctionAgent(llm=OpenAI(model="gpt-4o", api_base=sys.argv[1], api_key="none"))
    await agent.run("Second", ctx=Context.from_dict(agent, json.load(sys.stdin)))

asyncio.run(main())
"""


@pytest.fixture(params=[FunctionAgent, MosaicAgent])
def agent(request, provider):
    return request.param(llm=openai(provider))


def as_json(ctx):
    return json.loads(json.dumps(ctx.to_dict()))


def rebuilt_elsewhere(make):
    """From the JSON of a memory that no longer exists."""
    data = make().to_json()
    gc.collect()
    return MosaicMemory.from_json(data)


@pytest.mark.parametrize("home", ["own", "context", "store"])
async def test_the_users_object_stays_the_live_one(agent, provider, home):
    homes = {"own": {}, "context": {"context": ContextManager()}, "store": {"store": Store()}}
    memory, ctx = MosaicMemory(lens=PUBLIC, **homes[home]), Context(agent)
    await agent.run("First secret", memory=memory, ctx=ctx)
    async with ctx.store.edit_state() as state:
        state["note"] = 1
    await agent.run("Second", ctx=ctx)
    await agent.run("Third", ctx=Context.from_dict(agent, as_json(ctx)))
    assert stored(memory.context)[::2] == ["First secret", "Second", "Third"]
    assert "secret" not in provider.requests[-1].text


async def test_two_contexts_from_one_json_are_two_chats(agent, provider):
    memory, ctx = MosaicMemory(), Context(agent)
    await agent.run("Shared", memory=memory, ctx=ctx)
    saved = as_json(ctx)
    runs = [agent.run(name, ctx=Context.from_dict(agent, saved)) for name in ("alice", "bob")]
    for run in runs:
        await run
    await agent.run("carol", ctx=Context.from_dict(agent, saved))
    for request in provider.requests[1:]:
        assert [turn.text for turn in request.turns[::2]] == ["Shared", request.question]


async def test_a_memory_without_a_store_goes_on_in_another_process(provider):
    agent = FunctionAgent(llm=openai(provider))
    lens = define_lens("short", messages={"last": 3}, slots=[PRODUCT])
    memory, ctx = MosaicMemory(token_limit=500, lens=lens, chat_history=small_talk(2)), Context(agent)
    memory.context.set(PRODUCT, "MX-500")
    await agent.run("First", memory=memory, ctx=ctx)
    command = [sys.executable, "-c", SECOND_TURN, provider.openai_url]
    subprocess.run(command, input=json.dumps(ctx.to_dict()), text=True, check=True)
    request = provider.requests[-1]
    assert (len(request.turns), request.turns[0].text, request.question) == (3, "First", "Second")
    assert "MX-500" in request.text


async def test_the_json_holds_no_credentials(agent, provider):
    ctx = Context(agent)
    with Store(provider.url.replace("http://", "postgresql://app:hunter2@") + "/chats") as store:  # never connected to
        await ctx.store.set("memory", MosaicMemory(store=store, session_id="a"))
        saved = json.dumps(ctx.to_dict())
    assert "MosaicMemory" in saved
    assert "hunter2" not in saved


async def test_the_json_names_a_database_and_holds_none_of_its_messages(agent, tmp_path):
    url, ctx = f"sqlite:///{tmp_path}/chats.db", Context(agent)
    with Store(url) as store:
        memory = MosaicMemory(store=store, session_id="a")
        await agent.run("First", memory=memory, ctx=ctx)
        data = memory.to_json()
    assert "First" not in data
    data = data.replace(memory.to_dict()["saved"]["key"], "made in another process")
    with pytest.raises(StoreError, match="Create the Store first"):
        MosaicMemory.from_json(data)
    with Store(url):
        assert MosaicMemory.from_json(data).get_all()[0] == user("First")


def test_a_lens_that_lost_its_filter_sends_nothing_until_it_is_given_again():
    memory = rebuilt_elsewhere(lambda: MosaicMemory(lens=PUBLIC, chat_history=[user("secret"), user("Hi")]))
    with pytest.raises(InputError, match=r"configure\(lens=lens\)"):
        memory.get()
    memory.configure(lens=PUBLIC)
    assert texts(memory.get()) == ["Hi"]


@pytest.mark.parametrize(("options", "sent"), [({"roles": "user"}, ["Hi"]), ({"tags": {"shown": True}}, [])])
def test_roles_and_tags_survive_json(options, sent):
    history = [user("Hi"), ChatMessage(role="assistant", content="secret")]
    memory = rebuilt_elsewhere(lambda: MosaicMemory(lens={"messages": options}, chat_history=history))
    assert texts(memory.get()) == sent


def test_a_new_memory_for_the_same_chat_supplies_the_functions():
    def make():
        return MosaicMemory(lens=PUBLIC, session_id="a", chat_history=[user("secret"), user("Hi")])

    data = make().to_json()
    gc.collect()
    twin = make()
    assert MosaicMemory.from_json(data).get() == twin.get() == [user("Hi")]


def test_a_memory_that_lost_its_summarizer_says_so_and_goes_on(caplog):
    memory = rebuilt_elsewhere(lambda: MosaicMemory(token_limit=300, summarizer=str, chat_history=small_talk(20)))
    assert memory.get()[-1] == small_talk(20)[-1]
    assert "without its summarizer" in caplog.text


def test_pickling_and_model_dump_keep_the_chat():
    memory = MosaicMemory(token_limit=500, shares={"history": (0.1, 0.9)}, chat_history=small_talk(2))
    pickled, dumped = pickle.dumps(memory), memory.model_dump(mode="json")
    del memory
    gc.collect()
    for back in (pickle.loads(pickled), MosaicMemory.model_validate(dumped)):
        assert (back.token_limit, back.get()) == (500, small_talk(2))


def test_plain_options_survive_json(caplog):
    options = {"excerpts": False, "select_tools": False, "keep_results": ["tides"], "timezone": "Asia/Tokyo"}
    memory = rebuilt_elsewhere(lambda: MosaicMemory(chat_history=[user("Hi")], embed=False, **options))
    memory.get()
    assert not caplog.text
    assert memory.to_dict()["saved"]["options"] == {**options, "keep_results": ("tides",), "embed": False}
