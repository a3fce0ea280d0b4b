"""Recall, embeddings and summaries, through chains and agents."""

import pytest
from langchain.agents import create_agent
from langchain_core.embeddings import Embeddings
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from langchain_mosaic import MosaicMiddleware, record_requests, to_langchain, with_memory
from tests.langchain_adapter.fakes import ALICE, PROMPT, THREAD, Model, long_chat, openai, words

FACT = "My dog is called Biscuit."


class Meanings(Embeddings):
    def __init__(self):
        self.texts = []

    def embed_documents(self, texts):
        self.texts += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return [1.0, 0.0] * 192 if "dog" in text or "pet" in text else [0.0, 1.0] * 192


def agent_with_history(model, saver=None, **options):
    middleware = MosaicMiddleware(limit=800, **options)
    agent = create_agent(model, middleware=[middleware], checkpointer=saver or InMemorySaver())
    if not agent.get_state(THREAD).values.get("messages"):
        agent.update_state(THREAD, {"messages": to_langchain(long_chat(first=FACT).load("alice").all_messages())})
    return agent


def ask(agent, text):
    return agent.invoke({"messages": [("user", text)]}, THREAD)


def through_chain(model, question, **options):
    with_memory(PROMPT | model, long_chat(first=FACT), limit=800, **options).invoke(question, ALICE)


def through_agent(model, question, **options):
    ask(agent_with_history(model, **options), question)


@pytest.mark.parametrize("through", [through_chain, through_agent])
@pytest.mark.parametrize(
    ("question", "options", "recalled"),
    [
        ("What is my dog called?", {}, True),
        ("What is my dog called?", {"recall": False}, False),
        ("Which pet?", {}, True),
        ("Which pet?", {"embed": False}, False),
        ("Which pet?", {"embed": Meanings()}, True),
    ],
)
def test_an_evicted_message_is_recalled(through, question, options, recalled):
    through(model := Model(), question, **options)
    assert (FACT in model.text) == recalled


@pytest.mark.parametrize("through", [through_chain, through_agent])
def test_a_summary_is_sent_and_a_failed_one_costs_nothing(through):
    through(model := Model(), "hi", summarizer=Model(respond=lambda _: "SUMMARY"))
    assert "SUMMARY" in model.text
    through(model, "hi", summarizer=Model(respond=lambda _: TimeoutError()))
    assert (len(model.requests), "SUMMARY" in model.text) == (2, False)


async def listed(chunks):
    return [chunk async for chunk in chunks]


QUESTION = {"messages": [("user", "hi")]}
STREAMS = {
    "stream": lambda chain, agent: list(chain.stream("hi", ALICE)),
    "astream": lambda chain, agent: listed(chain.astream("hi", ALICE)),
    "astream_events": lambda chain, agent: listed(chain.astream_events("hi", ALICE)),
    "messages": lambda chain, agent: list(agent.stream(QUESTION, THREAD, stream_mode="messages")),
    "async messages": lambda chain, agent: listed(agent.astream(QUESTION, THREAD, stream_mode="messages")),
    "agent events": lambda chain, agent: listed(agent.astream_events(QUESTION, THREAD)),
}


@pytest.mark.parametrize("way", STREAMS)
async def test_a_summarizers_tokens_are_in_no_stream(way):
    summarizer = Model(respond=lambda _: "GIST")
    chain = with_memory(PROMPT | Model(), long_chat(), limit=800, summarizer=summarizer)
    items = STREAMS[way](chain, agent_with_history(Model(), summarizer=summarizer))
    items = items if isinstance(items, list) else await items
    spoken = repr(
        [item["data"] for item in items if item["event"] == "on_chat_model_stream"] if "events" in way else items
    )
    assert (bool(summarizer.requests), "All i" in spoken, "GIST" in spoken) == (True, True, False)


def test_summaries_and_embeddings_survive_a_restart_and_are_not_in_every_checkpoint(tmp_path):
    def converse(questions):
        summarizer, embed, model = Model(respond=lambda _: "GIST"), Meanings(), Model()
        with SqliteSaver.from_conn_string(str(tmp_path / "agent.db")) as saver:
            agent = agent_with_history(model, saver, summarizer=summarizer, embed=embed)
            for question in questions:
                ask(agent, question)
            sizes = [size for (size,) in saver.conn.execute("select length(checkpoint) from checkpoints")]
        return len(summarizer.requests), embed.texts, model.text, sizes

    summaries, embedded, _, _ = converse(["Which pet?"])
    later_summaries, later_embedded, sent, sizes = converse(["Which pet?"])
    assert (summaries > 1, later_summaries <= 1, FACT in "".join(embedded)) == (True, True, True)
    assert set(later_embedded) <= {"Which pet?", "All is well."}
    assert ("GIST" in sent, FACT in sent) == (True, True)
    assert max(sizes) - sizes[0] < 5000 < len(embedded) * 768


def test_a_summary_does_not_outlive_a_message_that_was_removed():
    model = Model()
    agent = agent_with_history(model, summarizer=lambda text: "Biscuit" if "Biscuit" in text else "Nothing much")
    messages = ask(agent, "hi")["messages"]
    assert "Biscuit" in model.text
    agent.update_state(THREAD, {"messages": [RemoveMessage(messages[0].id)]})
    ask(agent, "hi")
    assert ("Biscuit" in model.text, "Nothing much" in model.text) == (False, True)


def test_a_restarted_agent_compiles_as_one_that_kept_running(provider):
    provider.ratio = 1.3

    def second_request(restart):
        saver, options = InMemorySaver(), {"retriever": lambda query: [words(150)] if query == "big" else []}
        agent = agent_with_history(openai(provider), saver, recall=False, **options)
        ask(agent, "big")
        assert all(agent.get_state(THREAD).values["mosaic"][key] for key in ("usage_ratios", "demands"))
        with record_requests() as sent:
            ask(agent_with_history(openai(provider), saver, recall=False, **options) if restart else agent, "small")
        return sent[0].report.tokens, provider.requests[-1].text

    assert second_request(restart=True) == second_request(restart=False)
    assert provider.requests[-1].tokens <= 800
