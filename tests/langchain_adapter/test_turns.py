"""One call is one atomic turn, of one chat."""

import asyncio
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from langchain_mosaic import with_memory
from mosaic import ContextManager, InputError, Slot, Store, TransactionError, current_context, define_lens
from tests.langchain_adapter.fakes import ALICE, PROMPT, THREAD, Model, calls, stored
from tests.support.waiting import await_until

NOTES = Slot("notes", list[str])
EXCHANGE = [("user", "hi"), ("assistant", "All is well.")]


def note(value):
    current_context().update(NOTES, lambda notes: [*(notes or []), "x"])
    return value


async def drain(chunks):
    return [chunk async for chunk in chunks]


WAYS = {
    "invoke": lambda chain: chain.invoke({"input": "hi"}, ALICE),
    "batch": lambda chain: chain.batch([{"input": "hi"}], ALICE),
    "stream": lambda chain: list(chain.stream({"input": "hi"}, ALICE)),
    "transform": lambda chain: list(chain.transform(iter(["h", "i"]), ALICE)),
    "ainvoke": lambda chain: chain.ainvoke({"input": "hi"}, ALICE),
    "abatch": lambda chain: chain.abatch([{"input": "hi"}], ALICE),
    "astream": lambda chain: drain(chain.astream({"input": "hi"}, ALICE)),
    "astream_events": lambda chain: drain(chain.astream_events({"input": "hi"}, ALICE)),
}


async def call(way, chain):
    result = WAYS[way](chain)
    return await result if way.startswith("a") else result


@pytest.mark.parametrize("way", WAYS)
async def test_a_call_is_one_turn(way):
    model = Model()
    chain = with_memory(note | PROMPT | model | StrOutputParser(), limit=500, lens={})
    await call(way, chain)
    await call(way, chain)
    assert model.sent == [("system", "Be brief."), ("human", "hi"), ("ai", "All is well."), ("human", "hi")]
    assert stored(chain) == EXCHANGE * 2
    assert (chain.store.load("alice").get(NOTES), chain.store.load("alice").turn_count) == (["x", "x"], 1)


@pytest.mark.parametrize("way", WAYS)
async def test_an_error_leaves_nothing(way):
    chain = with_memory(note | PROMPT | Model(script=[RuntimeError("down")]), limit=500)
    with pytest.raises(RuntimeError, match="down"):
        await call(way, chain)
    assert chain.store.chats() == []


@pytest.mark.parametrize(("way", "keeps"), [("ainvoke", True), ("astream", False)])
async def test_a_cancellation_leaves_nothing_unless_it_stops_a_stream_that_is_kept(way, keeps):
    started = asyncio.Event()

    async def hang(value):
        started.set()
        await asyncio.Event().wait()

    chain = with_memory(note | PROMPT | Model() | hang, limit=500, keep_stopped=keeps)
    task = asyncio.create_task(call(way, chain))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert chain.store.chats() == []


def test_a_stopped_stream_is_stored_and_its_turn_is_not_the_consumers():
    chain = with_memory(note | PROMPT | Model() | StrOutputParser(), limit=500)
    chunks = chain.stream("hi", ALICE)
    assert next(chunks) == "All i"
    with pytest.raises(TransactionError):
        current_context()
    chunks.close()
    assert stored(chain) == [("user", "hi"), ("assistant", "All i")]


async def test_a_bare_break_in_astream_does_not_hold_up_the_next_turn():
    chain = with_memory(PROMPT | Model() | StrOutputParser(), limit=500)
    chunks = chain.astream("abandoned", ALICE)
    async for _ in chunks:
        break
    await chain.ainvoke("hi", ALICE)
    assert stored(chain) == EXCHANGE
    await chunks.aclose()
    await await_until(lambda: ("user", "abandoned") in stored(chain))


def test_a_step_after_the_wrapper_reads_an_abandoned_stream_to_its_end():
    chain = with_memory(PROMPT | Model(), limit=500)
    chunks = (chain | StrOutputParser()).stream("hi", ALICE)
    next(chunks)
    chunks.close()
    assert stored(chain) == EXCHANGE


@pytest.mark.parametrize("inside", [True, False])
def test_a_retried_chain_writes_once(inside):
    store, steps = Store(), note | PROMPT | Model(script=[OSError(), OSError()])
    retry = {"wait_exponential_jitter": False}
    inner = with_memory(steps.with_retry(**retry) if inside else steps, store, limit=500)
    (inner if inside else inner.with_retry(**retry)).invoke("hi", ALICE)
    assert (store.load("alice").get(NOTES), stored(inner)) == (["x"], EXCHANGE)


def test_a_chain_that_falls_back_leaves_no_write():
    chain = with_memory((note | PROMPT | Model(script=[OSError()])).with_fallbacks([PROMPT | Model()]), limit=500)
    chain.invoke("hi", ALICE)
    assert (chain.store.load("alice").get(NOTES), stored(chain)) == (None, EXCHANGE)


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
async def test_a_parallel_branch_that_falls_back_leaves_only_the_fallbacks_write(way):
    def branch(model):
        return note | RunnableLambda(lambda given: given["input"]) | model

    falling_back = branch(Model(script=[OSError()])).with_fallbacks([branch(Model())])
    chain = with_memory(RunnablePassthrough.assign(a=falling_back, b=note) | PROMPT | Model(), limit=500)
    await call(way, chain)
    assert (chain.store.load("alice").get(NOTES), stored(chain)) == (["x", "x"], EXCHANGE)


def test_a_missing_chat_id_shows_the_config():
    with pytest.raises(InputError, match=r"\{'configurable': \{'session_id': 'alice'\}\}"):
        with_memory(Model(), limit=500).invoke("hi")


@pytest.mark.parametrize("chat_id", [0, "alice", uuid.UUID(int=1)])
def test_a_thread_id_names_the_chat_too(chat_id):
    chain = with_memory(Model(), limit=500)
    chain.invoke("hi", {"configurable": {"thread_id": chat_id}})
    assert stored(chain, str(chat_id)) == EXCHANGE


def test_a_plain_context_is_one_chat():
    context = ContextManager()
    chain = with_memory(Model(), context, limit=500)
    chain.invoke("hi")
    chain.invoke("hi", ALICE)
    assert ([m.turn for m in context.all_messages()], chain.store) == ([0, 0, 1, 1], context)
    with pytest.raises(InputError, match="holds one chat"):
        chain.invoke("hi", {"configurable": {"session_id": "bob"}})


def test_tool_results_continue_the_turn():
    model = Model(script=[calls("look")])
    chain = with_memory(PROMPT | model, limit=500)
    chain.invoke("hi", ALICE)
    chain.invoke({"input": [ToolMessage("seen", tool_call_id="look-0")]}, ALICE)
    assert [kind for kind, _ in model.sent] == ["system", "human", "ai", "tool"]
    assert [message.turn for message in chain.store.load("alice").all_messages()] == [0, 0, 0, 0]


@pytest.mark.parametrize("config", [None, ALICE])
def test_a_call_inside_an_open_turn_joins_it(config):
    store, model = Store(), Model()
    chain = with_memory(model, store, limit=500)
    with store.turn("alice") as context:
        context.set(NOTES, ["set outside"])
        chain.invoke("hi", config)
        assert store.chats() == []
    assert "set outside" in model.text
    assert (stored(chain), store.load("alice").turn_count) == (EXCHANGE, 0)


def test_a_call_inside_another_chats_turn_is_its_own_turn():
    store, model = Store(), Model()
    chain = with_memory(model, store, limit=500)
    with store.turn("bob") as context:
        context.add_message("user", "secret")
        chain.invoke("hi", ALICE)
    assert (model.sent, stored(chain, "bob")) == ([("human", "hi")], [("user", "secret")])


def test_a_nested_call_on_the_same_chat_stores_the_exchange_once():
    store, helper = Store(), Model(respond=lambda messages: "draft")
    inner = with_memory(PROMPT | helper, store, limit=200)
    outer = with_memory(RunnablePassthrough.assign(draft=inner) | PROMPT | Model(), store, limit=500)
    for _ in range(2):
        outer.invoke({"input": "hi"}, ALICE)
    assert (stored(outer), len(helper.sent)) == (EXCHANGE * 2, 4)


def test_a_nested_chain_of_another_chat_inherits_neither_id_nor_lens():
    store, helper = Store(), Model()
    inner = with_memory(PROMPT | helper, store, limit=500).with_config(configurable={"thread_id": "bob"})
    outer = with_memory(RunnablePassthrough.assign(draft=inner) | PROMPT | Model(), store, limit=500)
    config = {"configurable": {"session_id": "alice", "lens": define_lens("brief", messages={"last": 1})}}
    for _ in range(2):
        outer.invoke({"input": "hi"}, config)
    assert (len(helper.sent), stored(outer, "bob"), stored(outer)) == (4, EXCHANGE * 2, EXCHANGE * 2)


def echo_chain():
    return with_memory(PROMPT | Model(respond=lambda m: " ".join(x.text for x in m if x.type == "human")), limit=500)


def test_fifty_chats_on_threads_never_see_each_other():
    chain = echo_chain()

    def chat(name):
        config = {"configurable": {"session_id": name}}
        chain.invoke(name, config)
        list(chain.stream(name, config))
        return chain.invoke(name, config).text

    names = [f"user{n}" for n in range(50)]
    with ThreadPoolExecutor(50) as threads:
        assert list(threads.map(chat, names)) == [f"{name} {name} {name}" for name in names]


async def test_fifty_chats_on_asyncio_never_see_each_other():
    chain = echo_chain()

    async def chat(name):
        config = {"configurable": {"session_id": name}}
        await chain.ainvoke(name, config)
        await drain(chain.astream(name, config))
        return (await chain.ainvoke(name, config)).text

    names = [f"user{n}" for n in range(50)]
    assert await asyncio.gather(*map(chat, names)) == [f"{name} {name} {name}" for name in names]


def test_the_trace_keeps_the_chains_own_runs():
    def names(run):
        return [(run.name, run.run_type), *(name for child in run.child_runs for name in names(child))]

    steps, plain, wrapped = PROMPT | Model() | StrOutputParser(), *(RunCollectorCallbackHandler() for _ in range(2))
    steps.invoke({"input": "hi", "history": []}, {"callbacks": [plain]})
    with_memory(steps, limit=500).invoke("hi", {**ALICE, "callbacks": [wrapped]})
    assert names(wrapped.traced_runs[0]) == [("with_memory", "chain"), *names(plain.traced_runs[0])]


def test_callbacks_get_no_chat_id_lens_or_context():
    seen = []

    class Spy(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, metadata, **keywords):
            seen.append(repr((serialized, metadata)))

    config = {"configurable": {"session_id": "alice", "lens": define_lens("secret")}, "callbacks": [Spy()]}
    peek = RunnableLambda(lambda value, config: seen.append(repr(set(config["configurable"]))) or value)
    with_memory(peek | PROMPT | Model(), limit=500).invoke("hi", config)
    assert len(seen) == 5
    assert not any(word in text for text in seen for word in ("alice", "secret", "lens", "ContextManager"))


def test_the_schemas_ask_only_for_what_the_caller_passes():
    chain = with_memory(PROMPT | Model(), limit=500)
    assert list(chain.get_input_jsonschema()["properties"]) == ["input"]
    assert [spec.id for spec in chain.config_specs] == ["session_id"]
    assert chain.invoke("hi", THREAD).text == "All is well."


def run_without(module, code):
    command = [sys.executable, "-W", "error", "-c", f"import sys; sys.modules[{module!r}] = None\n{code}"]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_main_path_needs_only_langchain_core_and_nothing_deprecated():
    code = """
from langchain_core.language_models import FakeListChatModel
from langchain_mosaic import with_memory
with_memory(FakeListChatModel(responses=["ok"]), limit=99).invoke("hi", {"configurable": {"session_id": "a"}})
print([name for name in ("langgraph", "langchain_classic", "langchain_core.chat_history") if name in sys.modules])
from langchain_mosaic import MosaicMiddleware
"""
    result = run_without("langchain", code)
    assert result.stdout == "[]\n"
    assert "mosaic-context[langchain]" in result.stderr.splitlines()[-1]


def test_importing_without_the_framework_names_the_extra():
    assert "mosaic-context[langchain]" in run_without("langchain_core", "import langchain_mosaic").stderr


def test_a_context_can_be_named_as_it_is_everywhere_else():
    context = ContextManager()
    with_memory(Model(), context=context, limit=99).invoke("hi")
    assert [message.content for message in context.all_messages()] == ["hi", "All is well."]


def test_the_chain_can_still_be_inspected():
    assert with_memory(PROMPT | Model(), limit=99).get_prompts() == [PROMPT]
