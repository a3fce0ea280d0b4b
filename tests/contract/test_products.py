"""Users, a caller's history, regeneration and stopped streams, through both frameworks."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage

from langchain_mosaic import MosaicMiddleware, slot_tool, to_langchain, with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory
from mosaic import InputError, Message, Store, ToolCall
from tests.compiler.chats import reply, user
from tests.langchain_adapter.fakes import ALICE, PROMPT, Model, calls, openai
from tests.llama_index_adapter import support as llama
from tests.store.chats import LANGUAGE, texts
from tests.support.waiting import await_until

OPTIONS = {"limit": 2000, "recall": "user"}


def config_of(chat, user_id):
    return {"configurable": {"thread_id": chat, "user_id": user_id}}


def memory_of(store, chat, user_id):
    return MosaicMemory.from_defaults(store=store, session_id=chat, user_id=user_id, token_limit=2000, recall="user")


async def by_chain(provider, store, said, *names):
    await with_memory(PROMPT | openai(provider), store, **OPTIONS).ainvoke(said, config_of(*names))


async def by_middleware(provider, store, said, *names):
    agent = create_agent(openai(provider), middleware=[MosaicMiddleware(store=store, **OPTIONS)])
    await agent.ainvoke({"messages": [said]}, config_of(*names))


async def by_engine(provider, store, said, *names):
    await MosaicChatEngine(llm=llama.openai(provider), memory=memory_of(store, *names)).achat(said)


async def by_agent(provider, store, said, *names):
    await MosaicAgent(llm=llama.openai(provider)).run(said, memory=memory_of(store, *names))


async def by_stock_engine(provider, store, said, *names):
    await SimpleChatEngine.from_defaults(llm=llama.openai(provider), memory=memory_of(store, *names)).achat(said)


@pytest.mark.parametrize("ask", [by_chain, by_middleware, by_engine, by_agent, by_stock_engine])
async def test_a_returning_user_is_known_in_a_new_chat(provider, tmp_path, ask):
    with Store(f"sqlite:///{tmp_path}/chats.db") as store:
        await ask(provider, store, "My kayak is called Puffin.", "one", "ana")
        for chat, name in (("two", "ana"), ("three", "bob"), ("one", "ana")):
            await ask(provider, store, "What is my kayak called?", chat, name)
        assert ["Puffin" in request.text for request in provider.requests] == [True, True, False, True]
        assert len(store.load("one").all_messages()) == 4
        with pytest.raises(InputError, match="another user"):
            await ask(provider, store, "Hi", "one", "bob")


def test_an_agents_thread_and_its_users_slots_are_in_the_store():
    store, model = Store(), Model(script=[calls("set_language", value="es")])
    middleware = [MosaicMiddleware(store=store, limit=2000)]
    agent = create_agent(model, [slot_tool(LANGUAGE)], middleware=middleware, checkpointer=InMemorySaver())
    for chat, said in (("one", "Spanish, please."), ("one", "Thanks."), ("two", "Hi.")):
        agent.invoke({"messages": [said]}, config_of(chat, "ana"))
    assert "language: es" in model.text
    assert [message.turn for message in store.load("one").all_messages()] == [0, 0, 0, 0, 1, 1]


CHAT = [say(f"{say.__name__} number {n}.") for n in range(50) for say in (user, reply)]
GREETING = reply("Hello! How can I help?")
RESPACED = [user(" user  number 49.\n"), reply("reply number 49. ")]


def sent_to_engine(store, history):
    memory = MosaicMemory(store=store, session_id="alice")
    given = [ChatMessage(message.content, role=message.role) for message in history]
    MosaicChatEngine(llm=llama.Model(), memory=memory, limit=2000).chat("New.", chat_history=given)


def sent_to_memory(store, history):
    memory = MosaicMemory(store=store, session_id="alice")
    memory.set([ChatMessage(message.content, role=message.role) for message in history])
    memory.put_messages([llama.user("New."), llama.assistant("All is well.")])


def sent_to_chain(store, history):
    with_memory(Model(), store, limit=2000).invoke(to_langchain([*history, user("New.")]), ALICE)


@pytest.fixture
def store():
    with (store := Store()).turn("alice") as context:
        context.add_messages(CHAT)
    return store


@pytest.mark.parametrize("send", [sent_to_engine, sent_to_memory, sent_to_chain])
@pytest.mark.parametrize("history", [[], CHAT, CHAT[-2:], [GREETING, *CHAT[-2:]], [*CHAT[:2], *CHAT[-4:]], RESPACED])
def test_a_history_that_overlaps_the_end_only_adds_what_is_new(store, send, history):
    send(store, history)
    assert texts(store.load("alice")) == [*(message.content for message in CHAT), "New.", "All is well."]
    assert store.versions("alice") == []


@pytest.mark.parametrize("history", [[Message("system", "Be brief.")], [GREETING]])
def test_a_history_with_no_question_changes_nothing(store, history):
    sent_to_engine(store, history)
    assert len(store.load("alice").all_messages()) == 102


@pytest.mark.parametrize("send", [sent_to_engine, sent_to_memory, sent_to_chain])
@pytest.mark.parametrize("history", [CHAT[:2], CHAT[:-2], [*CHAT[:10], user("Edited."), *CHAT[11:]]])
def test_a_history_that_departs_rewinds_the_chat_and_loses_nothing(store, send, history):
    send(store, history)
    assert texts(store.load("alice")) == [*(message.content for message in history), "New.", "All is well."]
    assert store.load("alice").turn_count == len(history) // 2
    assert [texts(version) for version in store.versions("alice")] == [[message.content for message in CHAT]]


@pytest.mark.parametrize("send", [sent_to_engine, sent_to_memory, sent_to_chain])
@pytest.mark.parametrize(
    "history",
    [
        [user("Another"), reply("chat")],
        [CHAT[-2], reply("**Reply** number 49")],
        [CHAT[0], reply("Another reply to the same first question.")],
        [user("A summary of the chat."), *CHAT[-3:]],
        [*CHAT[:2], *CHAT[-6:-2]],
    ],
    ids=["another chat", "reformatted", "the same start", "a summary", "a gap and an early stop"],
)
def test_a_history_whose_place_is_unclear_is_refused(store, send, history):
    with pytest.raises(InputError, match="with_limit"):
        send(store, history)
    assert (len(store.load("alice").all_messages()), store.versions("alice")) == (100, [])


@pytest.mark.parametrize("send", [sent_to_engine, sent_to_memory, sent_to_chain])
@pytest.mark.parametrize("kept", [2, 4])
def test_a_client_that_has_no_tool_steps_displaces_none(send, kept):
    steps = [Message("assistant", tool_calls=[ToolCall("1", "look")]), Message("tool", "Seen", tool_call_id="1")]
    with (store := Store()).turn("alice") as context:
        context.add_messages([CHAT[0], *steps, *CHAT[1:4]])
    send(store, CHAT[:kept])
    assert texts(store.load("alice"))[2:-2] == ["Seen", *(message.content for message in CHAT[1:kept])]


def test_a_reviewers_edit_of_a_call_reaches_the_model():
    chain = with_memory(model := Model(script=[calls("refund", amount=900)]), limit=500)
    question = HumanMessage("Refund me.", id="q")
    proposed = chain.invoke([question], ALICE)
    edited = proposed.model_copy(update={"tool_calls": calls("refund", amount=9).tool_calls})
    chain.invoke([question, edited, ToolMessage("Done", tool_call_id="refund-0")], ALICE)
    assert [message.tool_calls[0]["args"] for message in model.requests[-1] if message.type == "ai"] == [{"amount": 9}]


def test_a_question_with_a_stored_id_takes_its_place():
    chain = with_memory(model := Model(), limit=500)
    for said in ("Hi.", "Two seats.", "Three seats.", "Three seats."):
        chain.invoke([HumanMessage(said, id=str(len(said) > 3))], ALICE)
    assert texts(chain.store.load("alice"))[::2] == ["Hi.", "Three seats."]
    assert "Two" not in model.text


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_retried_sequence_stores_its_exchange_once(is_async):
    failures = [TimeoutError(), TimeoutError()]

    def flaky(said):
        if failures:
            raise failures.pop()
        return said

    chain = with_memory(Model(), limit=500)
    retried = (chain | RunnableLambda(str) | flaky).with_retry(wait_exponential_jitter=False)
    await retried.ainvoke("Hi.", ALICE) if is_async else retried.invoke("Hi.", ALICE)
    assert texts(chain.store.load("alice")) == ["Hi.", "All is well."]


def test_the_last_reply_is_regenerated_in_both_frameworks(store):
    with store.turn("alice", again=True):
        with_memory(Model(script=["Better."]), store, limit=500).invoke("user number 49.", ALICE)
    assert texts(store.load("alice"))[97:] == ["reply number 48.", "user number 49.", "Better."]
    with (memory := MosaicMemory(store=store, session_id="alice")).turn(again=True):
        MosaicChatEngine(llm=llama.Model(reply="Best."), memory=memory, limit=500).chat("user number 49.")
    assert (texts(store.load("alice"))[99:], store.load("alice").turn_count) == (["Best."], 49)
    assert [texts(version)[-1] for version in store.versions("alice")] == ["Better.", "reply number 49."]


@pytest.mark.parametrize("keeps", [False, True])
async def test_a_stopped_stream_can_keep_its_question_and_partial_reply(keeps):
    chain = with_memory(Model(), store := Store(), limit=500, keep_stopped=keeps)
    engine = MosaicChatEngine(llm=llama.Model(), limit=500, keep_stopped=keeps)
    for stream in (chain.stream("Hi.", ALICE), engine.stream_chat("Hi.").chat_stream):
        next(stream)
        stream.close()
    for stream in (chain.astream("Hi.", ALICE), (await engine.astream_chat("Hi.")).achat_stream):
        await anext(stream)
        await stream.aclose()
    await asyncio.sleep(0.05)  # time to store what should not be stored
    await await_until(lambda: len(texts(store.load("alice")) + texts(engine.memory.context)) >= 8 * keeps)
    for stored in (texts(store.load("alice")), texts(engine.memory.context)):
        assert stored[::2] == ["Hi.", "Hi."] * keeps
        assert all(0 < len(part) < len("All is well.") for part in stored[1::2])
