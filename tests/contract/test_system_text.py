"""A call's system text is that call's: it is sent as the system text, and never freezes or piles up."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import StaticMemoryBlock

from langchain_mosaic import MosaicMiddleware, to_langchain, with_memory
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory
from mosaic import Store
from tests.langchain_adapter.fakes import THREAD, Model, openai
from tests.llama_index_adapter import support as llama


def earlier_in(store):
    return [message for message in store.load("alice").all_messages() if message.role != "system"]


def by_chain(wrap):
    def make(provider, store, resends):
        chain = with_memory(wrap(openai(provider)), store, limit=2000)

        async def ask(system, question):
            history = to_langchain(earlier_in(store)) if resends else []
            await chain.ainvoke([SystemMessage(system), *history, HumanMessage(question)], THREAD)

        return ask

    return make


def by_middleware(saver, has_store=True):
    def make(provider, store, resends):
        middleware = MosaicMiddleware(limit=2000, store=store if has_store else None)
        agent = create_agent(openai(provider), middleware=[middleware], checkpointer=saver and saver())

        async def ask(system, question):
            history = to_langchain(earlier_in(store)) if resends and not saver else []
            await agent.ainvoke({"messages": [SystemMessage(system), *history, HumanMessage(question)]}, THREAD)

        return ask

    return make


def by_llama_index(call):
    def make(provider, store, resends):
        async def ask(system, question):
            memory = MosaicMemory(store=store, session_id="alice")
            history = [ChatMessage(m.content, role=m.role) for m in earlier_in(store)] if resends else []
            await call(llama.openai(provider), memory, question, [ChatMessage(system, role="system"), *history])

        return ask

    return make


def by_new_memory(provider, store, resends):
    async def ask(system, question):
        memory = MosaicMemory(store=store, session_id="alice", chat_history=[ChatMessage(system, role="system")])
        await MosaicChatEngine(llm=llama.openai(provider), memory=memory).achat(question)

    return ask


ADAPTERS = {
    "model": by_chain(lambda llm: llm),
    "prompt": by_chain(lambda llm: ChatPromptTemplate([MessagesPlaceholder("messages")]) | llm),
    "function": by_chain(lambda llm: lambda messages: llm.invoke(messages)),
    "middleware and store": by_middleware(None),
    "middleware and checkpointer": by_middleware(InMemorySaver, has_store=False),
    "middleware and both": by_middleware(InMemorySaver),
    "engine": by_llama_index(lambda llm, memory, *call: MosaicChatEngine(llm=llm, memory=memory).achat(*call)),
    "stock engine": by_llama_index(
        lambda llm, memory, *call: SimpleChatEngine.from_defaults(llm=llm, memory=memory).achat(*call)
    ),
    "agent": by_llama_index(lambda llm, memory, *call: MosaicAgent(llm=llm).run(*call, memory=memory)),
    "stock agent": by_llama_index(lambda llm, memory, *call: FunctionAgent(llm=llm).run(*call, memory=memory)),
    "new memory": by_new_memory,
}


@pytest.mark.parametrize("resends", [False, True])
@pytest.mark.parametrize("has_its_own", [False, True])
@pytest.mark.parametrize("make", ADAPTERS.values(), ids=ADAPTERS)
async def test_a_request_has_its_calls_system_text_and_no_other(provider, make, has_its_own, resends):
    store = Store()
    if has_its_own:
        with store.turn("alice") as context:
            context.add_message("system", "plan: OLD")
    ask = make(provider, store, resends)
    for number, plan in enumerate(("FREE", "PRO", "TEAM")):
        await ask(f"plan: {plan}", f"Question {number}")
        request = provider.requests[-1]
        assert (request.turns[0].role, request.turns[0].text) == ("system", f"plan: {plan}")
        assert request.text.count("plan:") == 1
        assert len(request.turns) == 2 * number + 2
    assert not any("PRO" in message.content for message in store.load("alice").all_messages())
    assert store.versions("alice") == []


def test_a_router_and_an_expert_that_share_a_model_each_get_their_own_prompt():
    llm = Model(respond=lambda messages: "pumps" if messages[0].text == "Route." else "An answer.")
    model = with_memory(llm, limit=2000)

    def route(state, config):
        model.invoke([SystemMessage("Route."), *state["messages"]], config)

    def answer(state, config):
        return {"messages": [model.invoke([SystemMessage("Answer."), *state["messages"]], config)]}

    graph = StateGraph(MessagesState).add_sequence([route, answer]).add_edge(START, "route").compile(InMemorySaver())
    for question in ("One", "Two"):
        graph.invoke({"messages": [question]}, THREAD)
    assert [[message.text for message in request] for request in llm.requests[2:]] == [
        [system, "One", "An answer.", "Two"] for system in ("Route.", "Answer.")
    ]


def test_a_template_that_takes_history_as_text_gets_only_this_calls_system_text():
    chain = with_memory(PromptTemplate.from_template("{history}\n{input}") | (model := Model()), limit=500)
    for plan in ("FREE", "PRO"):
        chain.invoke({"input": [SystemMessage(f"plan: {plan}"), HumanMessage("Hi")]}, THREAD)
    assert ("PRO" in model.text, "FREE" in model.text) == (True, False)


def test_a_memory_blocks_text_does_not_pile_up_in_a_history_that_is_sent_back():
    block = StaticMemoryBlock(name="facts", static_content="Likes tea.", priority=0)
    memory = MosaicMemory(session_id="a", memory_blocks=[block], chat_history=llama.small_talk(1))
    for _ in range(3):
        memory.set(memory.get())
    assert memory.get()[0].content.count("Likes tea.") == 1
