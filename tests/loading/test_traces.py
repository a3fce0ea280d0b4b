"""OpenTelemetry traces, written by the frameworks' real instrumentation and the SDK's real exporters."""

import json
import random
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

from mosaic import InputError
from mosaic.loading import load_transcripts
from tests.loading.test_mutations import loaded, mutated, places
from tests.loading.tracing import SCRIPT, langchain_trace, openllmetry_trace, tides, traced
from tests.support.provider import Provider

EXCHANGE = [("system", "Be brief."), ("user", "When?"), ("assistant", "I will look."), ("tool", "04:10")]
CHAT = [*EXCHANGE, ("assistant", "At 4."), ("user", "Thanks"), ("assistant", "Welcome.")]


def said_in(chat):
    return [(message.role, message.content) for message in chat.all_messages()]


def check(path, tokens):
    [chat] = load_transcripts(path)
    assert said_in(chat) == CHAT
    _, _, asked, answered, *_ = messages = chat.all_messages()
    [call] = asked.tool_calls
    assert (call.id, call.name, json.loads(call.arguments)) == (answered.tool_call_id, "tides", {"port": "Oban"})
    replies = [message.metadata for message in messages if message.role == "assistant"]
    assert [reply["usage"]["input_tokens"] for reply in replies] == tokens
    assert {reply["model"] for reply in replies} == {"gpt-4o"}
    assert all(message.day for message in messages)


def in_own_process(function):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function).result()


@pytest.mark.parametrize(
    "trace",
    [lambda: langchain_trace(LangChainInstrumentor()), lambda: in_own_process(openllmetry_trace)],
    ids=["OpenInference", "OpenLLMetry"],
)
def test_a_langchain_agents_trace(trace, save, caplog):
    files, tokens = trace()
    for file in files:
        check(save(file.getvalue()), tokens)
    assert "Not read" not in caplog.text


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the instrumentation would drop the span that warns
async def test_a_llama_index_agents_trace(save, caplog):
    with Provider(script=SCRIPT) as provider, traced(LlamaIndexInstrumentor()) as files:
        model = OpenAI(model="gpt-4o", api_base=provider.openai_url, api_key="none")
        agent = FunctionAgent(tools=[tides], llm=model, system_prompt="Be brief.", streaming=False)
        memory = ChatMemoryBuffer.from_defaults()
        for question in ("When?", "Thanks"):
            await agent.run(question, memory=memory)
    for file in files:
        check(save(file.getvalue()), [request.tokens for request in provider.requests])
    assert "Not read" not in caplog.text


def test_spans_that_ran_out_of_attributes_are_named_with_the_remedy(save, caplog):
    said = [(role, f"{role} {number}") for number in range(34) for role in ("user", "assistant")]
    with Provider(script=[text for _, text in said[1::2]]) as provider, traced(LangChainInstrumentor()) as files:
        model = ChatOpenAI(model="gpt-4o", base_url=provider.openai_url, api_key="none")
        for end in range(1, len(said), 2):
            model.invoke(said[:end])
    [kept] = map(said_in, load_transcripts(save(files[0].getvalue())))
    assert kept[:50] == said[:50]
    assert f"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT ({(len(said) - len(kept)) // 2})" in caplog.text


def spans(*calls, session=None):
    """A span for each call, in OpenLLMetry's earlier form. Each letter is a message, and the last is the reply."""
    written = []
    for number, (*sent, reply) in enumerate(calls):
        attributes = {"gen_ai.completion.0.content": reply, "session.id": session}
        for index, text in enumerate(sent):
            attributes[f"gen_ai.prompt.{index}.role"] = ("user", "assistant")[index % 2]
            attributes[f"gen_ai.prompt.{index}.content"] = text
        start = f"2024-05-06T09:00:{number:02}Z"
        written.append({"context": {"span_id": f"{session}{number}"}, "start_time": start, "attributes": attributes})
    return written


@pytest.fixture
def texts(save):
    return lambda lines: ["".join(text for _, text in said_in(chat)) for chat in load_transcripts(save(lines))]


def test_users_who_take_turns_and_get_the_same_reply_stay_apart(texts):
    assert texts(spans("aK", "bK", "bKcX", "aKdY")[::-1]) == ["aKdY", "bKcX"]
    assert texts(spans("aK", "aKbX", session="1") + spans("aK", "aKcY", session="2")) == ["aKbX", "aKcY"]
    assert texts(spans("aK", "aKbX", "cKdY")) == ["aKbX", "cKdY"]


def test_a_chat_that_the_application_trims_is_whole(texts):
    assert texts(spans("aA", "aAbB", "bBcC", "cCdD")) == ["aAbBcCdD"]


def test_a_reply_that_was_made_again_replaces_the_first(texts, caplog):
    assert texts(spans("aA", "aAbB", "aAbC", "aAbCdD")) == ["aAbCdD"]
    assert "regenerated or rewound away (2)" in caplog.text


def test_a_call_that_two_layers_recorded_counts_once_and_a_failed_one_is_named(texts, caplog):
    outer, inner, failed = spans("aA", "aA", "aAbB")
    del failed["attributes"]["gen_ai.completion.0.content"]
    assert texts([outer, inner | {"parent_id": outer["context"]["span_id"]}, failed]) == ["aA"]
    assert "model calls that failed, or whose messages were not recorded (1)" in caplog.text


def test_attributes_may_be_a_tree(texts):
    sides = {"input_messages": ("user", "a"), "output_messages": ("assistant", "A")}
    llm = {side: [{"message": {"role": role, "content": text}}] for side, (role, text) in sides.items()}
    assert texts([{"context": {"span_id": "1"}, "attributes": {"llm": llm}}]) == ["aA"]


def test_a_trace_without_content_says_what_to_do(load):
    with pytest.raises(InputError, match="Have the instrumentation record their content"):
        load([{"context": {"span_id": "1"}, "attributes": {"gen_ai.usage.output_tokens": 5}}])


def test_a_mutated_trace_is_read_or_refused(save):
    parts = [{"role": "user", "parts": [{"type": "text", "content": "a"}, {"type": "tool_call", "name": "tides"}]}]
    pairs = [
        {"key": f"gen_ai.{side}.messages", "value": {"stringValue": json.dumps(parts)}} for side in ("input", "output")
    ]
    lines = [
        *spans("aA", "aAbB"),
        {"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "x", "attributes": pairs}]}]}]},
    ]
    rng = random.Random(0)
    read = sum(bool(loaded(save(mutated(lines, list(places(lines)), rng)))) for _ in range(300))
    assert 0 < read < 300
