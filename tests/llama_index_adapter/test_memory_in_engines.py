"""`MosaicMemory` in LlamaIndex's own engines and agents."""

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.workflow import Context

from llama_index_mosaic import KnowledgeFeed, MosaicMemory
from mosaic import ContextManager, InputError, Store
from tests.llama_index_adapter.stock import PRODUCT, engines, lookup
from tests.llama_index_adapter.support import (
    Echo,
    Model,
    assistant,
    openai,
    prose,
    small_talk,
    stored,
    texts,
    user,
    with_an_old_fact,
)
from tests.support.provider import Reply


def alternates(request):
    roles = [message.role.value for message in request if message.role != "system"]
    return roles == [*["user", "assistant"] * (len(roles) // 2), "user"]


@engines
async def test_stock_engines_recall_and_number_turns(make_engine, provider, store):
    memory = MosaicMemory.from_defaults(token_limit=600, store=store, session_id="a", chat_history=with_an_old_fact())
    with memory.turn() as context:
        context.set(PRODUCT, "MX-500")
    engine, question = make_engine(llm=openai(provider), memory=memory), "What is my locker code?"
    engine.chat(question)
    assert "zebra-4711" in provider.requests[-1].text
    assert "MX-500" in provider.requests[-1].text
    assert provider.requests[-1].question == question
    await engine.achat(question)
    list(engine.stream_chat(question).response_gen)
    assert [token async for token in (await engine.astream_chat(question)).async_response_gen()]
    newest = store.load("a").all_messages()[-8:]
    assert texts(newest[::2]) == [question] * 4
    assert [message.turn - newest[0].turn for message in newest] == [0, 0, 1, 1, 2, 2, 3, 3]


@engines
@pytest.mark.parametrize("retry", ["Why?", "How?"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_failed_call_does_not_spoil_the_next_request(make_engine, retry, restarts):
    llm, store = Model(), Store()
    memory = MosaicMemory(store=store, session_id="a")
    llm.error = ConnectionError()
    with pytest.raises(ConnectionError):
        [_ async for _ in (await make_engine(llm=llm, memory=memory).astream_chat("Why?")).async_response_gen()]
    assert stored(memory.context) == ["Why?"]
    make_engine(llm=llm, memory=MosaicMemory(store=store, session_id="a") if restarts else memory).chat(retry)
    assert alternates(llm.requests[-1])
    assert llm.sent.endswith(retry)


def test_the_simple_engines_system_prompt_is_part_of_the_limit(provider):
    provider.limit = 800
    memory = MosaicMemory(token_limit=800, chat_history=small_talk(200, words=1))
    SimpleChatEngine.from_defaults(llm=openai(provider), memory=memory, system_prompt=prose(500)).chat("Why?")
    assert len(provider.requests[0].turns) > 10


def test_history_is_not_formatted_as_a_template():
    llm, typed = Model(), "What do {context_str} and {query_str} mean?"
    engine = ContextChatEngine.from_defaults(Echo(), llm=llm, memory=MosaicMemory())
    engine.chat(typed)
    engine.chat("And then?")
    assert llm.requests[-1][1].content == typed


def test_an_engines_fed_nodes_are_not_sent_by_the_memory_too():
    llm, context = Model(), ContextManager()
    memory, feed = MosaicMemory(context=context), KnowledgeFeed(context=context)
    ContextChatEngine.from_defaults(Echo(), llm=llm, memory=memory, node_postprocessors=[feed]).chat("Why?")
    assert llm.sent.count("Passage about") == 1


@pytest.mark.parametrize("put_first", [True, False])
def test_a_lens_counts_turns_alike_however_the_question_comes(put_first, store):
    lens = {"messages": {"turns": {"last": 2}}}
    memory = MosaicMemory(lens=lens, store=store, chat_history=small_talk(3, words=0))
    if put_first:
        memory.put(user("Why?"))
    assert texts(memory.get(input="Why?")) == ["Q2 ", "A2 ", *["Why?"] * put_first]


async def test_a_function_agent_keeps_calls_with_their_results(provider, store):
    memory = MosaicMemory(token_limit=600, store=store, session_id="a", chat_history=with_an_old_fact())
    agent = FunctionAgent(tools=[lookup], llm=openai(provider), initial_state={"shop": "north"})
    for _ in range(3):
        await agent.run("For my locker, use lookup", memory=memory)
    assert all("zebra-4711" in request.text for request in provider.requests)
    newest = store.load("a").all_messages()[-4:]
    assert [message.role for message in newest] == ["user", "assistant", "tool", "assistant"]
    assert newest[0].content == "For my locker, use lookup"
    assert len({message.turn for message in newest}) == 1


async def test_a_react_agent(provider):
    provider.script = ['Thought: t\nAction: lookup\nAction Input: {"part": "seal"}', *["Thought: t\nAnswer: Yes"] * 2]
    memory, agent = MosaicMemory(), ReActAgent(tools=[lookup], llm=openai(provider))
    assert str(await agent.run("Seals?", memory=memory)) == "Yes"
    await agent.run("Sure?", memory=memory)
    assert "seal is in stock" in provider.requests[-1].text
    assert [message.turn for message in memory.context.all_messages()] == [0, 0, 1, 1]


async def test_an_agent_workflow_with_a_handoff(provider):
    provider.script = [Reply(calls=[("handoff", {"to_agent": "parts", "reason": "stock"})])]
    agents = [
        FunctionAgent(name=name, description=name, tools=[lookup], llm=openai(provider)) for name in ("desk", "parts")
    ]
    memory = MosaicMemory()
    await AgentWorkflow(agents, root_agent="desk").run("use lookup", memory=memory)
    assert provider.requests[-1].text.count("use lookup") == 1
    assert [message.role for message in memory.context.all_messages()] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize("in_workflow", [False, True])
@pytest.mark.parametrize("history", [[], [user("Hello"), assistant("Hi")]])
async def test_a_context_of_another_chat_is_refused(provider, store, in_workflow, history):
    agent = FunctionAgent(llm=openai(provider))
    runner = AgentWorkflow([agent]) if in_workflow else agent
    context = Context(runner)
    for text in ("My code is 4711.", "Thanks."):
        await runner.run(text, ctx=context, memory=MosaicMemory(store=store, session_id="alice"))
    with pytest.raises(InputError, match="Context belongs to another chat"):
        await runner.run("Who?", ctx=context, memory=MosaicMemory(store=store, session_id="bob"), chat_history=history)
    assert (store.chats(), len(store.load("alice").all_messages())) == (["alice"], 4)
