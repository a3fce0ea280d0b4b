"""Agents that run under real instrumentation, with the SDK's real exporters."""

import io
from contextlib import contextmanager

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.support.provider import Provider, Reply

SCRIPT = [Reply("I will look.", calls=[("tides", {"port": "Oban"})]), "At 4.", "Welcome."]


def tides(port: str) -> str:
    """The time of high water."""
    return "04:10"


@contextmanager
def traced(instrumentor):
    """Gives two files, which get the spans as the SDK prints them and as OTLP."""
    files = io.StringIO(), io.StringIO()
    tracing = TracerProvider(shutdown_on_exit=False)
    for exporter in ConsoleSpanExporter(out=files[0]), FileSpanExporter(stream=files[1]):
        tracing.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor.instrument(tracer_provider=tracing)
    try:
        yield files
    finally:
        instrumentor.uninstrument()


def langchain_trace(instrumentor):
    """The two trace files of a LangChain agent's chat, and the tokens that its provider counted for each call."""
    with Provider(script=SCRIPT) as provider, traced(instrumentor) as files:
        model = ChatOpenAI(model="gpt-4o", base_url=provider.openai_url, api_key="none")
        agent = create_agent(model, [tides], system_prompt="Be brief.", checkpointer=InMemorySaver())
        for question in ("When?", "Thanks"):
            agent.invoke({"messages": [question]}, {"configurable": {"thread_id": "7"}})
    return files, [request.tokens for request in provider.requests]


def openllmetry_trace():
    """Call this in a process of its own, since OpenLLMetry cannot take its wrappers off LangChain again."""
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    return langchain_trace(LangchainInstrumentor())
