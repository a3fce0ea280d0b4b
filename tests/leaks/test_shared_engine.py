"""One LlamaIndex engine or agent that serves every user."""

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context

from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory
from mosaic import InputError, Store, TransactionError
from tests.contract.test_retrieval import Searching
from tests.llama_index_adapter import support as llama
from tests.providers.clients import LLAMA_INDEX
from tests.support.provider import Provider

ENGINES = [
    lambda llm: MosaicChatEngine(llm=llm),
    lambda llm: MosaicChatEngine(llm=llm, chat_history=[llama.assistant("Welcome.")]),
    lambda llm: SimpleChatEngine.from_defaults(llm=llm, memory=MosaicMemory()),
]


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


def test_an_engine_whose_calls_name_their_chats_refuses_one_that_does_not():
    engine = MosaicChatEngine(llm=llama.Model())
    engine.chat("Hi", memory=MosaicMemory(session_id="alice"))
    with pytest.raises(TransactionError, match="Name the chat"):
        engine.chat("Hi", memory=None)


async def test_a_context_is_not_reused_for_the_same_id_in_another_store(provider):
    context = Context(agent := MosaicAgent(llm=LLAMA_INDEX["openai"](provider)))
    await agent.run("Alice here", ctx=context, memory=MosaicMemory(store=(store := Store()), session_id="1"))
    with pytest.raises(InputError, match="another chat"):
        await agent.run("Bob here", ctx=context, memory=MosaicMemory(store=Store(), session_id="1"))
    assert len(store.load("1").all_messages()) == 2


def test_a_rewritten_question_does_not_continue_another_users_response(provider):
    llm, store = LLAMA_INDEX["responses"](provider, track_previous_responses=True), Store()
    engine = MosaicChatEngine(Searching(), llm, limit=4000, condense=llm)
    for user in ("alice", "bob") * 2:
        engine.chat("And the lamp?", memory=MosaicMemory(store=store, session_id=user))
    assert [request.body.get("previous_response_id") for request in provider.requests] == [None] * 6


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_engine_that_a_stock_agents_tool_calls_keeps_no_chat(provider, is_async):
    engine, store, users = MosaicChatEngine(llm=(llm := llama.Model())), Store(), []

    def ask(question: str) -> str:
        """Ask the manual."""
        return str(engine.chat(users[-1]))

    async def ask_later(question: str) -> str:
        return str(await engine.achat(users[-1]))

    tool = FunctionTool.from_defaults(ask, async_fn=ask_later if is_async else None)
    agent = FunctionAgent(llm=LLAMA_INDEX["openai"](provider), tools=[tool])
    for user in ("alice", "bob"):
        users.append(user)
        await agent.run("use ask", memory=MosaicMemory(store=store, session_id=user))
    assert llm.sent == "bob"
