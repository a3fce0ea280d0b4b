"""What traces and stored replies say about a request."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler, get_usage_metadata_callback
from langchain_core.tracers.context import collect_runs
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from langchain_mosaic import MosaicMiddleware, with_memory
from mosaic import ContextManager, InputError, Store
from tests.contract.chats import say, talk, through
from tests.contract.drivers import FULL, ChatEngine, LangChainDriver, LlamaIndexMemory, Middleware, WithMemory
from tests.langchain_adapter import fakes
from tests.llama_index_adapter.support import HashEmbedding, openai, prose

OLD_FACT = [say("user", "My locker code is zebra-4711."), say("assistant", "Thanks."), *talk(60)]


@through([*FULL, LlamaIndexMemory])
async def test_opentelemetry_gets_the_figures_and_no_text(make, provider):
    driver, spans, tracing = make(limit=1000), InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    instrumentor = LangChainInstrumentor() if isinstance(driver, LangChainDriver) else LlamaIndexInstrumentor()
    driver.seed(OLD_FACT)
    instrumentor.instrument(tracer_provider=tracing)
    try:
        await driver.ask("What is my locker code?")
    finally:
        instrumentor.uninstrument()
    values = [
        span.attributes.get(key, "") for span in spans.get_finished_spans() for key in ("metadata", "input.value")
    ]
    (figures,) = [json.loads(value)["mosaic"] for value in values if "stable_tokens" in value]
    assert sum(figures["sections"].values()) == figures["tokens"] <= figures["limit"] == 1000
    assert sum(figures[f"messages_{fate}"] for fate in ("whole", "shortened", "quoted", "left_out")) == 123
    assert 0 < figures["stable_tokens"] < figures["tokens"]
    assert "locker" not in json.dumps(figures)


@through([WithMemory, Middleware])
@pytest.mark.parametrize("stream", [False, True])
async def test_the_models_run_has_the_figures_as_langsmith_gets_it(make, stream):
    def descendants(run):
        return [run, *(descendant for child in run.child_runs for descendant in descendants(child))]

    with collect_runs() as collected:
        await (driver := make()).ask("Hello", stream=stream)
    (model,) = [run for root in collected.traced_runs for run in descendants(root) if run.run_type == "llm"]
    assert model.metadata["mosaic"]["sections"] == driver.report.sections


class Tokens(BaseCallbackHandler):
    text = ""

    def on_llm_new_token(self, token, **keywords):
        self.text += token

    def on_llm_end(self, response, **keywords):
        self.text += "."


@pytest.mark.parametrize("kind", ["chain", "agent"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_summarizer_is_counted_once_and_not_streamed(provider, store, kind, is_async):
    provider.respond = lambda request: "SUMMARY" if request.body["model"] == "gpt-4o-mini" else "Hello"
    llm, given = fakes.openai(provider, streaming=True), [*talk(30), say("user", "Hi")]
    options = {"limit": 1000, "summarizer": fakes.openai(provider, "gpt-4o-mini", streaming=True)}
    runnable = with_memory(llm, store, **options)
    if kind == "agent":
        runnable, given = create_agent(llm, middleware=[MosaicMiddleware(**options)]), {"messages": given}
    usage, tokens = UsageMetadataCallbackHandler(), Tokens()
    config = {**fakes.ALICE, "callbacks": [usage, tokens]}
    with get_usage_metadata_callback() as ambient:
        if is_async:
            assert "SUMMARY" not in str(
                [e["data"].get("chunk") async for e in runnable.astream_events(given, config) if "model" in e["event"]]
            )
        else:
            runnable.invoke(given, config)
    spent = sum(request.tokens for request in provider.requests if request.body["model"] == "gpt-4o-mini")
    assert [counted.usage_metadata["gpt-4o-mini"]["input_tokens"] for counted in (usage, ambient)] == [spent] * 2
    assert tokens.text == "Hello."


@through([ChatEngine])
async def test_llama_index_counts_the_summarizer_and_the_embedder(make, provider):
    counter = TokenCountingHandler()
    callbacks = {"callback_manager": CallbackManager([counter])}
    driver = make(limit=1000, summarizer=openai(provider, **callbacks), embed=HashEmbedding(**callbacks))
    provider.limit = None
    driver.seed(talk(30))
    await driver.ask("Which valve was it?")
    assert counter.prompt_llm_token_count == sum(request.tokens for request in provider.requests[:-1]) > 0
    assert counter.total_embedding_token_count > 1000


@pytest.fixture
def store(tmp_path):
    with Store(f"sqlite:///{tmp_path}/chats.db") as store:
        yield store


@through([*FULL, LlamaIndexMemory])
async def test_why_can_be_asked_of_a_past_turn_in_another_process(make, provider, tmp_path):
    driver = make(limit=1000)
    driver.seed(OLD_FACT)
    for question in ("Thanks, that is all.", "What is my locker code?", "Bye"):
        await driver.ask(question)
    with Store(f"sqlite:///{tmp_path}/chats.db") as other:
        chat = driver.context() if isinstance(driver, Middleware) else other.load("a")
    turns = [message.turn for message in chat.all_messages()[-6::2]]
    assert chat.past_report(turns[0]).why("zebra").startswith("Not in the prompt: message 0 (user) was left out")
    assert chat.past_report(turns[1]).why("zebra").startswith("In the prompt, under recall: message 0 (user)")
    assert "in no message at that time" in chat.past_report(turns[1]).why("Bye")
    for turn, request in zip(turns, provider.requests, strict=True):
        assert all(item.text in request.text for item in chat.past_report(turn).items if item.fate == "kept")


@pytest.mark.parametrize("lens", [None, {"messages": {"last": 9}}])
@pytest.mark.parametrize("limit", [700, 3000])
def test_a_record_agrees_with_the_report(lens, limit):
    context = ContextManager()
    context.add_message("system", "Be brief.")
    for n in range(20):
        call = {"id": f"c{n}", "function": {"name": "look", "arguments": "{}"}}
        context.add_messages([say("user", prose(20, n)), say("assistant", None, tool_calls=[call])])
        context.add_messages([say("tool", prose(300, -n), tool_call_id=f"c{n}")])
        prompt = context.compile(lens, limit=limit)
        context.add_message("assistant", prose(40, f"r{n}"), metadata=prompt.record)
        past, items = context.past_report(), [item for item in prompt.report.items if item.position is not None]
        assert (past.sections, past.stable_tokens) == (prompt.report.sections, prompt.report.stable_tokens)
        assert {i.position for i in past.items if i.in_prompt} == {0} | {i.position for i in items if i.in_prompt}
    assert len(prompt.record["request"]) < 400
    assert "<" in past._repr_html_()


def test_a_record_says_when_it_cannot_answer():
    context = ContextManager()
    first = context.add_message("user", "One")
    context.add_messages([say("assistant", "Ok"), say("user", "Two")])
    with pytest.raises(InputError, match=r"metadata=prompt\.record"):
        context.past_report()
    context.add_message("assistant", "Ok", metadata=context.compile(limit=100).record)
    context.remove_message(first.id)
    assert "were erased" in context.past_report().why("Two")
