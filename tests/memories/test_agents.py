"""Memories and `memory_tools`, through both frameworks."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent

import langchain_mosaic
import llama_index_mosaic
from langchain_mosaic import MosaicMiddleware, with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory
from mosaic import InputError, Store
from tests.langchain_adapter.agents import confirm, crash
from tests.langchain_adapter.fakes import PROMPT, Model, calls
from tests.llama_index_adapter.support import Echo, openai
from tests.llama_index_adapter.support import Model as LlamaIndexModel
from tests.memories.chats import NUMBER, notes, pad, request
from tests.support.provider import Provider, Reply


def config(chat):
    return {"configurable": {"thread_id": chat, "user_id": "ana"}}


def agent_of(store, model, *tools, saver=None):
    middleware = [MosaicMiddleware(limit=2000, store=store)]
    return create_agent(model, [*langchain_mosaic.memory_tools(), *tools], middleware=middleware, checkpointer=saver)


def ask(agent, chat, text):
    return agent.invoke({"messages": [text]}, config(chat))


@pytest.mark.parametrize("saver", [None, InMemorySaver])
async def test_a_langchain_agent_remembers_and_forgets(store, saver):
    model = Model(script=[calls("remember", text="Phone number is 555-0199."), "Noted: 555-0199."])
    agent = agent_of(store, model, saver=saver and saver())
    ask(agent, "a", NUMBER)
    (note,) = store.memories("ana").list()
    assert note.source == ("a", store.load("a").all_messages()[0].id)
    assert model.requests[1][0].text == model.requests[0][0].text

    model.script = [calls("forget", memory=note.id)]
    await agent.ainvoke({"messages": ["Forget my number."]}, config("b"))
    assert f"{note.id}: Phone number is 555-0199." in model.requests[-2][0].text
    assert (notes(store), "555-0199" in model.text, "555-0199" in request(store, recall="user")) == ([], False, False)

    pad(store, "a")
    model.script = [calls("search_history", query="phone number")]
    ask(agent, "a", "What is my phone number?")
    assert "555-0199" not in model.text


@pytest.mark.parametrize(
    ("said", "note", "repeat", "unrelated"),
    [
        ("我有糖尿病。", "用户有糖尿病。", "你有糖尿病也喜欢喝茶。", "这个网站有很多用户。"),
        (
            "私は糖尿病です。",
            "ユーザーは糖尿病を患っている。",
            "糖尿病で、お茶が好きですね。",
            "ユーザー名を入力してください。",
        ),
        ("У меня диабет.", "Пользователь болеет диабетом.", "У вас диабет, и вы любите чай.", "Пользователь вошёл."),
        ("Ich habe Diabetes.", "Der Nutzer ist an Diabetes erkrankt.", "Du hast Diabetes.", "Der Nutzer ist da."),
        ("I have diabetes.", "Has type 2 diabetes and takes metformin.", "You have diabetes.", "Take a type 2 cable."),
    ],
)
def test_a_reply_that_repeats_part_of_a_forgotten_note_reaches_no_new_chat(said, note, repeat, unrelated):
    store, model = Store(), Model(script=[calls("remember", text=note), "Saved.", repeat, unrelated])
    middleware = [MosaicMiddleware(limit=8000, store=store, recall="user")]
    agent = create_agent(model, langchain_mosaic.memory_tools(), middleware=middleware)
    question = "What do you remember about me?"
    for chat, text in (("a", said), ("b", question), ("c", question)):
        ask(agent, chat, text)
    assert repeat in model.text
    model.script = [calls("forget", memory=note), "Forgotten.", "Little."]
    ask(agent, "d", "Please forget that.")
    ask(agent, "e", question)
    assert (repeat in model.text, unrelated in model.text) == (False, True)


def test_a_note_is_stored_with_its_step_and_only_once():
    store = Store()
    model = Model(script=[calls("remember", "crash", text="Noted.")])
    with pytest.raises(RuntimeError):
        ask(agent_of(store, model, crash), "a", NUMBER)
    assert (notes(store), store.load("a").recent(1)[0].tool_call_id) == (["Noted."], "remember-0")
    store.delete("a")

    model.script = [calls("remember", text="Kept."), TimeoutError()]
    agent = agent_of(store, model, saver=InMemorySaver())
    with pytest.raises(TimeoutError):
        ask(agent, "b", NUMBER)
    (note,) = store.memories("ana").list()
    store.memories("ana").forget(note.id)
    agent.invoke(None, config("b"))
    ask(agent, "b", "Hello.")
    assert (notes(store), "chat_memories" in model.text) == ([], False)


@pytest.mark.parametrize("erasure", [None, "remove_message", "edit_message"])
def test_a_paused_runs_note_lands_unless_its_source_is_erased(erasure):
    store = Store()
    model = Model(script=[calls("remember", text="Has a phone."), calls("remember", "confirm", text="Has a cat.")])
    agent = agent_of(store, model, confirm, saver=InMemorySaver())
    ask(agent, "a", NUMBER)
    assert notes(store) == ["Has a phone."]
    with store.turn("a", advance=False) as ctx:
        if erasure == "remove_message":
            ctx.remove_message(ctx.all_messages()[0].id)
        elif erasure:
            ctx.edit_message(ctx.all_messages()[0].id, "[redacted]")
    agent.invoke(Command(resume="Yes."), config("a"))
    assert notes(store) == ([] if erasure else ["Has a phone.", "Has a cat."])
    assert "chat_memories" not in model.text


def test_a_sub_agent_is_told_that_it_cannot_remember():
    store = Store()
    store.memories("ana").add("Has a cat.")
    inner = Model(script=[calls("remember", text="Lost.")])

    @tool
    def delegate():
        """Ask another agent."""
        return agent_of(store, inner).invoke({"messages": ["Do it."]})["messages"][-1].text

    ask(agent_of(store, Model(script=[calls("delegate")]), delegate), "a", "Hello.")
    assert ("Has a cat." in inner.text, "Error: only the agent" in inner.text) == (True, True)
    assert notes(store) == ["Has a cat."]


def test_the_tools_say_that_they_need_a_store():
    with pytest.raises(InputError, match="stored chat that has a user"):
        ask(agent_of(None, Model(script=[calls("remember", text="x")])), "a", NUMBER)


def test_chains_and_engines_send_memories():
    store = Store()
    store.memories("ana").add("Has a {cat}.")
    model = Model()
    with_memory(PROMPT | model, store, limit=2000).invoke({"input": "Hello."}, config("a"))
    llm = LlamaIndexModel()
    memory = MosaicMemory.from_defaults(store=store, session_id="b", user_id="ana")
    MosaicChatEngine.from_defaults(retriever=Echo(), llm=llm, memory=memory).chat("Hello.")
    assert ["note: Has a {cat}." in text for text in (model.text, llm.sent)] == [True, True]


async def test_a_llama_index_agent_remembers_across_a_pause_and_forgets(store):
    async def approve(ctx: Context) -> str:
        """Ask the user."""
        event = await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent(), waiter_id="sure")
        return event.response

    def memory(chat):
        return MosaicMemory.from_defaults(store=store, session_id=chat, user_id="ana")

    with Provider() as provider:
        agent = MosaicAgent(tools=[*llama_index_mosaic.memory_tools(), approve], llm=openai(provider), limit=2000)
        provider.script += [Reply(calls=[("remember", {"text": "Has a phone."})]), Reply(calls=[("approve", {})])]
        handler = agent.run(NUMBER, memory=memory("a"))
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                saved = json.dumps(handler.ctx.to_dict())
                break
        await handler.cancel_run()
        assert notes(store) == []
        resumed = agent.run(ctx=Context.from_dict(agent, json.loads(saved)))
        resumed.ctx.send_event(HumanResponseEvent(response="Yes."))
        await resumed
        (note,) = store.memories("ana").list()
        assert note.source == ("a", store.load("a").all_messages()[0].id)

        provider.script.append(Reply(calls=[("forget", {"memory": note.id})]))
        await agent.run("Forget my number.", memory=memory("b"))
    assert (notes(store), "555-0199" in request(store, recall="user")) == ([], False)
