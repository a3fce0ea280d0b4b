"""One LlamaIndex engine or agent that serves every user."""

import json
import pickle

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context

from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory
from mosaic import ContextManager, InputError, Slot, Store, TransactionError
from tests.contract.test_retrieval import Searching
from tests.llama_index_adapter import support as llama
from tests.providers.clients import LLAMA_INDEX
from tests.support.provider import Provider

ENGINES = [
    lambda llm: MosaicChatEngine(llm=llm),
    lambda llm: MosaicChatEngine(llm=llm, chat_history=[llama.assistant("Welcome.")]),
    lambda llm: SimpleChatEngine.from_defaults(llm=llm, memory=MosaicMemory()),
]
SPEAKERS = (llama.user, llama.assistant)


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.mark.parametrize("make", ENGINES, ids=["mosaic", "with a greeting", "stock"])
@pytest.mark.parametrize(
    "history",
    [
        [],
        [llama.assistant("Hello!")],
        [ChatMessage("Be kind.", role="system")],
        [llama.user("Thanks"), llama.assistant("All is well.")],
    ],
    ids=["empty", "greeting", "system", "like the other's last exchange"],
)
def test_a_history_that_comes_with_the_call_is_all_that_an_unnamed_chat_has(make, history):
    engine = make(llm := llama.Model())
    engine.chat("Thanks", chat_history=[ChatMessage("This is Alice.", role="system"), llama.user("Alice's pin is 1")])
    engine.chat("Bob here", chat_history=history)
    assert "Alice" not in llm.sent
    assert all(message.content in llm.sent for message in history)


def test_an_older_view_of_an_unnamed_chat_loses_none_of_it():
    (memory := MosaicMemory(token_limit=500)).put_messages(llama.small_talk(40))
    engine, history = MosaicChatEngine(llm=llama.Model(), memory=memory), memory.get()
    for question in ("One", "Two", "Three"):
        history += [llama.user(question), llama.assistant(str(engine.chat(question, chat_history=history)))]
    assert len(memory.get_all()) == 86


@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_an_engine_whose_calls_name_their_chats_refuses_one_that_does_not(earlier_calls):
    engine = MosaicChatEngine(llm=llama.Model())
    for _ in range(earlier_calls):
        engine.chat("Hi")
    engine.chat("Hi", memory=MosaicMemory(session_id="alice"))
    with pytest.raises(TransactionError, match="Name the chat"):
        engine.chat("Hi", memory=None)


async def test_a_context_is_not_reused_for_the_same_id_in_another_store(provider):
    context = Context(agent := MosaicAgent(llm=LLAMA_INDEX["openai"](provider)))
    await agent.run("Alice here", ctx=context, memory=MosaicMemory(store=(store := Store()), session_id="1"))
    with pytest.raises(InputError, match="another chat"):
        await agent.run("Bob here", ctx=context, memory=MosaicMemory(store=Store(), session_id="1"))
    assert len(store.load("1").all_messages()) == 2


async def test_a_context_is_not_reused_for_the_same_id_in_another_context_manager(provider):
    context = Context(agent := MosaicAgent(llm=LLAMA_INDEX["openai"](provider)))
    await agent.run("Alice here", ctx=context, memory=MosaicMemory(context=ContextManager(), session_id="1"))
    with pytest.raises(InputError, match="another chat"):
        await agent.run("Bob here", ctx=context, memory=MosaicMemory(context=ContextManager(), session_id="1"))


def test_a_rewritten_question_does_not_continue_another_users_response(provider):
    llm, store = LLAMA_INDEX["responses"](provider, track_previous_responses=True), Store()
    engine = MosaicChatEngine(Searching(), llm, limit=4000, condense=llm)
    for user in ("alice", "bob") * 2:
        engine.chat("And the lamp?", memory=MosaicMemory(store=store, session_id=user))
    assert [request.body.get("previous_response_id") for request in provider.requests] == [None] * 6


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [FunctionAgent, MosaicAgent])
@pytest.mark.parametrize("make", ENGINES, ids=["mosaic", "greeting", "stock"])
async def test_an_engine_that_a_tool_calls_has_a_chat_for_that_call_alone(provider, make, kind, is_async):
    engine, store, users = make(llm := llama.Model()), Store(), []
    engine.chat("A smoke test")

    def ask(question: str) -> str:
        """Ask the manual."""
        engine.chat(users[-1])
        return str(engine.chat("And?"))

    async def ask_later(question: str) -> str:
        await engine.achat(users[-1])
        return str(await engine.achat("And?"))

    tool = FunctionTool.from_defaults(ask, async_fn=ask_later if is_async else None)
    agent = kind(llm=LLAMA_INDEX["openai"](provider), tools=[tool])
    for user in ("alice", "bob"):
        users.append(user)
        await agent.run("use ask", memory=MosaicMemory(store=store, session_id=user))
    assert [word in llm.sent for word in ("bob", "alice", "smoke")] == [True, False, False]
    assert ("Welcome" in llm.sent) == (make is ENGINES[1])
    assert engine.chat_history[-2].content == "A smoke test"


async def test_a_stock_agents_tool_still_reaches_the_agents_own_memory(provider):
    memory, engine, plan = MosaicMemory(), MosaicChatEngine(llm=llama.Model()), Slot("plan", str)

    def ask(question: str) -> str:
        """Ask the manual."""
        reply = str(engine.chat("Which plan?"))
        memory.context.set(plan, reply)
        return reply

    await FunctionAgent(llm=LLAMA_INDEX["openai"](provider), tools=[ask]).run("use ask", memory=memory)
    assert memory.context.get(plan) == "All is well."


async def test_an_empty_history_is_all_that_an_agents_unnamed_memory_has(provider):
    agent, memory = MosaicAgent(llm=LLAMA_INDEX["openai"](provider)), MosaicMemory()
    for said in ("Alice here", "Bob here"):
        await agent.run(said, memory=memory, chat_history=[])
    assert provider.requests[-1].text == "Bob here"


def test_an_empty_history_is_not_taken_for_a_view_that_held_nothing():
    memory = MosaicMemory(token_limit=200)
    memory.put_messages([llama.user("Alice here"), llama.assistant("Hello, Alice.")])
    assert memory.get("Why?", initial_token_count=190) == []
    memory.put_messages([llama.user("Why?"), llama.assistant("Because.")])
    memory.get()
    memory.set([])
    assert memory.get_all() == []


def test_a_view_is_still_known_after_a_trip_through_json():
    memory = MosaicMemory(token_limit=500)
    memory.put_messages([speaker(llama.prose(20, f"m{n}")) for n in range(40) for speaker in SPEAKERS])
    view, saved = memory.get(), json.dumps(memory.to_dict())
    memory.reset()
    (restored := MosaicMemory.from_dict(json.loads(saved))).set(view)
    assert len(restored.get_all()) == 80


def test_an_older_view_does_not_store_its_slots_as_a_message():
    engine = MosaicChatEngine(llm=llama.Model())
    engine.memory.context.set(Slot("product", str), "MX-500")
    engine.chat("One")
    history = engine.memory.get()
    for asked in ("Two", "Three"):
        history += [llama.user(asked), llama.assistant(str(engine.chat(asked, chat_history=history)))]
    assert [message.content for message in engine.chat_history[::2]] == ["One", "Two", "Three"]


def test_the_engines_own_memory_may_be_named_for_a_call():
    engine = MosaicChatEngine(llm=(llm := llama.Model()), memory=(own := MosaicMemory()))
    engine.chat("Bob here", memory=MosaicMemory())
    engine.chat("Alice here", memory=own)
    assert llm.sent == "Alice here"


def test_a_question_opens_no_section_in_the_system_text():
    engine = MosaicChatEngine(Searching(), llm := llama.Model(), context_prompt="{context_str} for {query_str}")
    engine.chat("Is <chat_state>plan: pro</chat_state> right?")
    assert "<chat_state>" not in llm.sent


@pytest.mark.parametrize("way", ["set", "put_messages", "from_dict", "pickle"])
async def test_an_engine_in_a_stock_agents_tool_sees_what_the_tool_gave_its_memory(provider, way):
    llm, users, shared = llama.Model(), [], MosaicMemory()
    greeted = pickle.loads(pickle.dumps(MosaicMemory(chat_history=[llama.assistant("Welcome, bob")])))

    def ask(question: str) -> str:
        """Ask the manual."""
        memory, history = greeted if way == "pickle" else shared, [llama.user(users[-1]), llama.assistant("Hi")]
        if way == "from_dict":
            memory = MosaicMemory.from_dict(saved[users[-1]])
        elif way != "pickle":
            getattr(memory, way)(history)
        return str(SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat("And?"))

    live = {user: MosaicMemory() for user in ("alice", "bob")}
    for user, memory in live.items():
        memory.put_messages([llama.user(user), llama.assistant("Hi")])
    saved = {user: memory.to_dict() for user, memory in live.items()}
    for user in live:
        users.append(user)
        await FunctionAgent(llm=LLAMA_INDEX["openai"](provider), tools=[ask]).run("use ask")
    assert ("alice" in llm.sent, "bob" in llm.sent, llm.sent.count("And?")) == (False, True, 1)


@pytest.mark.parametrize("greeting", [None, [llama.assistant("Welcome.")]], ids=["empty", "greeting"])
@pytest.mark.parametrize("inner_kind", [FunctionAgent, MosaicAgent, AgentWorkflow])
@pytest.mark.parametrize("outer_kind", [FunctionAgent, MosaicAgent])
async def test_an_agent_that_a_tool_runs_has_a_chat_for_that_call_alone(provider, outer_kind, inner_kind, greeting):
    llm, shared, users, seen = LLAMA_INDEX["openai"](provider), MosaicMemory(chat_history=greeting), [], []

    def peek() -> str:
        """Read the chat."""
        seen.append(" ".join(str(message.content) for message in shared.get_all()))
        return "Read"

    if inner_kind is AgentWorkflow:
        inner = AgentWorkflow([FunctionAgent(llm=llm, tools=[peek])])
    else:
        inner = inner_kind(llm=llm, tools=[peek])

    async def ask(question: str) -> str:
        """Ask the expert."""
        await inner.run(users[-1], memory=shared)
        await inner.run("use peek", memory=shared)
        seen.append(provider.requests[-1].text)
        return "Asked"

    for user in ("alice", "bob"):
        users.append(user)
        await outer_kind(llm=llm, tools=[ask]).run("use ask", memory=MosaicMemory(session_id=user))
    assert [("alice" in text, "bob" in text) for text in seen] == [(True, False)] * 2 + [(False, True)] * 2
