"""A limited model does not cut away what one of Mosaic's memories, chains or agents has put at a request's start."""

import gc
import pickle
import re
import weakref

import pytest
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import StructuredTool
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from pydantic import BaseModel

import langchain_mosaic
from llama_index_mosaic import MosaicAgent, MosaicChatEngine, MosaicMemory, from_llama_index, with_limit
from mosaic import ConflictError, ContextManager, Store
from tests.lists.test_llama_index import LIMIT, Manual, read
from tests.llama_index_adapter.support import openai, small_talk, user, with_an_old_fact
from tests.providers.clients import LANGCHAIN
from tests.support.provider import Reply

QUESTION = "What is my locker code, and how long does the warranty last?"


class Answer(BaseModel):
    code: str


@pytest.fixture
def llm(provider):
    provider.limit = LIMIT
    yield with_limit(openai(provider), limit=LIMIT)
    assert provider.refusals == []


@pytest.fixture
def store():
    with Store() as store:
        store.memories("ana").add("Is deaf.")
        with store.turn("chat", user="ana") as chat:
            chat.add_message("user", "Spend at most 900.", pinned=True)
            chat.add_message("assistant", "Agreed.")
            chat.add_messages(from_llama_index(with_an_old_fact(200)))
        yield store


@pytest.fixture(params=[LIMIT, None])
def memory(store, request):
    return MosaicMemory(store=store, session_id="chat", user_id="ana", token_limit=request.param)


def check(requests):
    assert requests
    for request in requests:
        assert all(part in request.text for part in ("<chat_memories>", "Is deaf.", "at most 900", "zebra-4711"))
        assert request.text.count(QUESTION) == 1
        assert "&lt;chat_memories" not in request.text


def test_a_simple_engine(llm, provider, memory):
    SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be exact.").chat(QUESTION)
    check(provider.requests)
    assert provider.requests[0].turns[0].text == "Be exact."


@pytest.mark.parametrize("pages", [5, 30])
async def test_a_retrieval_engine(llm, provider, memory, pages):
    response = await ContextChatEngine.from_defaults(Manual(pages), llm=llm, memory=memory).astream_chat(QUESTION)
    [piece async for piece in response.async_response_gen()]
    check(provider.requests)
    assert "seven years" in provider.requests[0].text


@pytest.mark.parametrize("state", [{}, {"plan": "gold"}])
async def test_a_function_agent(llm, provider, memory, state):
    provider.script = [Reply(calls=[("read", {"page": page})]) for page in range(3)]
    await FunctionAgent(tools=[read], llm=llm, initial_state=state).run(QUESTION, memory=memory)
    check(provider.requests)
    assert ("'plan': 'gold'" in provider.requests[0].text) is bool(state)
    assert "Page 2:" in provider.requests[-1].text


@pytest.mark.parametrize("system", [None, "Be exact."])
async def test_a_function_agent_gets_its_structured_output_after_a_long_chat(llm, provider, store, system):
    provider.script = ["It is zebra-4711."]
    agent = FunctionAgent(tools=[read], llm=llm, output_cls=Answer, system_prompt=system)
    response = await agent.run(QUESTION, memory=MosaicMemory(store=store, session_id="chat"))
    assert response.structured_response == {"code": "pump"}
    asked = provider.requests[-1]
    assert all(part in asked.text for part in ("messages omitted", QUESTION, "It is zebra-4711.", "provided schema"))
    assert asked.tokens > LIMIT // 2


async def test_a_react_agent(llm, provider, memory):
    provider.script = ['Thought: More.\nAction: read\nAction Input: {"page": 3}', "Thought: I know.\nAnswer: Done."]
    await ReActAgent(tools=[read], llm=llm).run(QUESTION, memory=memory)
    check(provider.requests)
    assert provider.requests[-1].turns[-1].text.startswith("Observation: Page 3:")


async def test_the_memorys_lens_hides_the_chat_and_not_the_agents_steps(llm, provider, store):
    provider.script = [Reply(calls=[("read", {"page": 3})])]
    lens = {"messages": {"filter": lambda message: message.role != "tool" and "zebra" not in message.content}}
    memory = MosaicMemory(store=store, session_id="chat", lens=lens)
    await FunctionAgent(tools=[read], llm=llm).run(QUESTION, memory=memory)
    assert "Page 3:" in provider.requests[-1].text
    assert not any("zebra" in request.text for request in provider.requests)


def test_knowledge_that_the_lens_hides_stays_hidden_beside_excerpts(llm, provider):
    chat = ContextManager()
    memory = MosaicMemory(context=chat, lens={"knowledge": {"sources": ["open"]}}, chat_history=small_talk(200))
    with memory.turn() as turn:
        turn.add_knowledge("open", ["The warranty needs a receipt."])
        turn.add_knowledge("closed", ["The warranty costs us little."])
        ContextChatEngine.from_defaults(Manual(30), llm=llm, memory=memory).chat(QUESTION)
    assert "seven years" in provider.requests[0].text
    assert "needs a receipt" in provider.requests[0].text
    assert "costs us" not in provider.requests[0].text


def test_a_history_that_fits_keeps_to_the_memorys_own_limit(llm, provider, store):
    history = MosaicMemory(store=store, session_id="chat", token_limit=1000).get(QUESTION)
    for model in (llm, openai(provider)):
        model.chat([*history, user(QUESTION)])
    assert provider.requests[0].body == provider.requests[1].body


def test_the_same_text_from_another_caller_does_not_reach_the_chat(llm, provider, store):
    memory = MosaicMemory(store=store, session_id="chat", token_limit=2 * LIMIT, recall=True)
    history = memory.get("Hello")
    retyped = [type(message)(message.content, role=message.role) for message in history]
    assert retyped == history == pickle.loads(pickle.dumps(history))
    assert "zebra" not in str(history)
    llm.chat([*retyped, user(QUESTION)])
    llm.chat([*history, user(QUESTION)])
    assert ["zebra" in request.text for request in provider.requests] == [False, True]


def test_a_chat_that_was_erased_meanwhile_is_not_sent(llm, provider, store):
    memory = MosaicMemory(store=store, session_id="chat")
    history = memory.get(QUESTION)
    store.delete("chat")
    with pytest.raises(ConflictError):
        llm.chat([*history, user(QUESTION)])
    assert provider.requests == []


def test_a_memory_does_not_keep_a_turn_that_it_served(store):
    memory = MosaicMemory()
    with store.turn("chat") as chat:
        memory.get(QUESTION)
    served = weakref.ref(chat)
    del chat
    gc.collect()
    assert served() is None


@pytest.mark.parametrize("limit", [None, 4 * LIMIT])
async def test_mosaics_own_agent_takes_the_models_limit(llm, provider, store, limit):
    await MosaicAgent(tools=[], llm=llm, limit=limit).run(QUESTION, memory=MosaicMemory(store=store, session_id="chat"))
    check(provider.requests)


def ask_a_chain_and_an_agent(model, store, limit=None):
    store.fork("chat", "copy")
    chain = langchain_mosaic.with_memory(ChatPromptTemplate([("user", "{input}")]) | model, store, limit=limit)
    chain.invoke({"input": QUESTION}, {"configurable": {"session_id": "chat"}})
    agent = create_agent(model, middleware=[langchain_mosaic.MosaicMiddleware(store=store, limit=limit)])
    agent.invoke({"messages": [QUESTION]}, {"configurable": {"thread_id": "copy"}})


@pytest.mark.parametrize("limit", [None, 4 * LIMIT])
@pytest.mark.parametrize("api", ["openai", "anthropic", "ollama"])
def test_a_chain_and_the_middleware_take_the_models_limit(provider, store, api, limit):
    provider.limit = LIMIT
    ask_a_chain_and_an_agent(langchain_mosaic.with_limit(LANGCHAIN[api](provider), limit=LIMIT), store, limit)
    check(provider.requests)
    assert provider.refusals == []
    assert api != "ollama" or all(request.body["options"]["num_ctx"] > LIMIT for request in provider.requests)


@pytest.mark.parametrize(
    "limited",
    [
        lambda model: langchain_mosaic.with_limit(model, limit=LIMIT),
        lambda model: langchain_mosaic.with_limit(model),
        lambda model: langchain_mosaic.with_limit(model, limit=LIMIT, embed=False),
        lambda model: langchain_mosaic.with_limit(model.bind(stop=["End"]), limit=LIMIT),
        lambda model: langchain_mosaic.with_limit(model.with_fallbacks([model]), limit=LIMIT),
    ],
)
def test_a_request_is_fitted_once_since_only_the_chat_has_learned_the_models_margin(provider, store, limited):
    with langchain_mosaic.record_requests() as sent:
        ask_a_chain_and_an_agent(limited(LANGCHAIN["anthropic"](provider)), store)
    assert len(sent) == len(provider.requests) == 2


def dear_counter(text):
    return len(text) // 2


def test_every_adapter_counts_as_the_model_does(provider, store):
    store.fork("chat", "another")
    model = langchain_mosaic.with_limit(LANGCHAIN["openai"](provider), limit=LIMIT, counter=dear_counter)
    ask_a_chain_and_an_agent(model, store)
    llm = with_limit(openai(provider), limit=LIMIT, counter=dear_counter)
    MosaicChatEngine.from_defaults(llm=llm, memory=MosaicMemory(store=store, session_id="another")).chat(QUESTION)
    check(provider.requests)
    assert all(dear_counter(request.text) <= LIMIT for request in provider.requests)


def test_an_adapters_reserve_is_part_of_its_own_limit_and_not_of_the_models(provider, store):
    model = langchain_mosaic.with_limit(LANGCHAIN["openai"](provider), limit=LIMIT)
    chain = langchain_mosaic.with_memory(model, store, limit=4 * LIMIT, reserve=LIMIT)
    chain.invoke(QUESTION, {"configurable": {"session_id": "chat"}})
    check(provider.requests)
    assert provider.requests[0].tokens <= LIMIT


def test_an_engine_finds_the_limit_inside_a_structured_model(llm, provider, store):
    memory = MosaicMemory(store=store, session_id="chat")
    MosaicChatEngine.from_defaults(llm=llm.as_structured_llm(Answer), memory=memory).chat(QUESTION)
    check(provider.requests)


def test_the_models_own_lens_still_applies(provider, store):
    lens = {"messages": {"last": 1}}
    ask_a_chain_and_an_agent(langchain_mosaic.with_limit(LANGCHAIN["openai"](provider), limit=LIMIT, lens=lens), store)
    assert [len(request.turns) for request in provider.requests] == [1, 1]


SENSORS = [
    StructuredTool.from_function(lambda: "Warm.", name=f"sensor_{n}", description=f"Read sensor {n}.")
    for n in range(300)
]


@pytest.mark.parametrize("api", ["openai", "anthropic", "ollama"])
def test_tools_that_pass_the_models_limit_cost_no_memories(provider, store, api):
    provider.limit = LIMIT
    model = langchain_mosaic.with_limit(LANGCHAIN[api](provider), limit=LIMIT)
    store.fork("chat", "copy")
    chain = langchain_mosaic.with_memory(model.bind_tools(SENSORS), store)
    chain.invoke(QUESTION, {"configurable": {"session_id": "chat"}})
    agent = create_agent(model, SENSORS, middleware=[langchain_mosaic.MosaicMiddleware(store=store)])
    agent.invoke({"messages": [QUESTION]}, {"configurable": {"thread_id": "copy"}})
    check(provider.requests)
    assert provider.refusals == []


@pytest.mark.parametrize("method", ["invoke", "stream"])
@pytest.mark.parametrize("template", [("user", "{input}"), ("user", "{history}\n{input}")])
def test_a_model_in_a_chain_answers_find_tools_itself(provider, store, method, template):
    provider.limit = LIMIT
    provider.script = [Reply(calls=[("find_tools", {"query": "sensor_299"})]), "I have it."]
    model = langchain_mosaic.with_limit(LANGCHAIN["openai"](provider), limit=LIMIT).bind_tools(SENSORS)
    chain = langchain_mosaic.with_memory(ChatPromptTemplate([template]) | model, store)
    list(getattr(chain, method)({"input": QUESTION}, {"configurable": {"session_id": "chat"}}))
    first, second = ([tool["name"] for tool in request.tools] for request in provider.requests)
    assert "sensor_299" in set(second) - set(first)
    assert all("Is deaf." in request.text for request in provider.requests)
    assert [message.content for message in store.load("chat").all_messages()[-2:]] == [QUESTION, "I have it."]


@pytest.mark.parametrize("limit", [None, 8 * LIMIT])
def test_a_page_of_the_middlewares_history_tool_is_a_share_of_the_models_limit(provider, limit):
    def respond(request):
        if "page 1 of" in request.text:
            return Reply("Done.")
        if ref := re.search(r"omitted, ref (\d+)", request.text):
            return Reply(calls=[("read_history", {"ref": int(ref[1])})])
        return Reply(calls=[("manual", {})])

    def page_with(model, limit):
        provider.respond = respond
        manual = StructuredTool.from_function(lambda: "A line.\n" * 9000, name="manual", description="Read it.")
        middleware = langchain_mosaic.MosaicMiddleware(store=Store(), limit=limit)
        agent = create_agent(model, [manual], middleware=[middleware])
        state = agent.invoke({"messages": [QUESTION]}, {"configurable": {"thread_id": "chat"}})
        return state["messages"][-2].text.count("A line.")

    model = LANGCHAIN["openai"](provider)
    assert page_with(langchain_mosaic.with_limit(model, limit=LIMIT), limit) == page_with(model, LIMIT) > 0
