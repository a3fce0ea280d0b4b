import asyncio
import threading

import pytest
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ImageBlock, TextBlock, ThinkingBlock
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.postprocessor import SimilarityPostprocessor
from pydantic import BaseModel

from llama_index_mosaic import KnowledgeFeed, MosaicChatEngine, MosaicMemory
from mosaic import ContextManager, InputError, Slot, current_context
from tests.llama_index_adapter.support import (
    Echo,
    Model,
    assistant,
    manual,
    openai,
    png,
    prose,
    small_talk,
    stored,
    texts,
)
from tests.support.provider import count_text

ASKED = Slot("asked", int)


class Counting(Echo):
    def _retrieve(self, query_bundle):
        current_context().update(ASKED, lambda count: (count or 0) + 1)
        return super()._retrieve(query_bundle)


async def test_a_hundred_turns_of_retrieval_chat_through_the_real_client(provider):
    provider.limit = 2000
    memory = MosaicMemory.from_defaults(token_limit=2000)
    retriever = manual().as_retriever(similarity_top_k=6)
    engine = MosaicChatEngine.from_defaults(
        retriever=retriever, llm=openai(provider), memory=memory, system_prompt=prose(100)
    )
    engine.chat("My locker code is zebra-4711.")
    for turn in range(33):
        question = prose(60, turn)
        await engine.achat(question)
        str(engine.stream_chat(question))
        assert [token async for token in (await engine.astream_chat(question)).async_response_gen()]
    response = engine.chat("What is my locker code?")
    assert (len(provider.requests), len(memory.get_all())) == (101, 202)
    assert all("Page " in request.text for request in provider.requests)
    assert "zebra-4711" in provider.requests[-1].text
    assert all(node.text in provider.requests[-1].text for node in response.source_nodes)
    assert response.report is memory.report
    assert provider.requests[-1].tokens <= response.report.tokens


@pytest.fixture
def engine(store):
    return MosaicChatEngine(Counting(), Model(), MosaicMemory(store=store, session_id="a"))


def test_a_stream_is_stored_by_its_reader_at_its_end(engine, store):
    threads = threading.active_count()
    response = engine.stream_chat("Why?")
    tokens = response.response_gen
    assert (next(tokens), len(response.source_nodes), store.chats()) == ("All is", 1, [])
    assert threading.active_count() <= threads
    assert list(tokens) == [" well."]
    assert (stored(store.load("a")), store.load("a").get(ASKED)) == (["Why?", "All is well."], 1)
    assert str(response) == "All is well."
    assert len(engine.chat_history) == 2


async def test_a_stream_is_stored_when_its_reader_leaves_though_the_response_lives_on(engine, store):
    engine.stream_chat("Never read")
    response = engine.stream_chat("Closed")
    for _ in response.response_gen:
        break
    assert stored(store.load("a")) == ["Closed", "All is"]
    response = await engine.astream_chat("Broken off")
    tokens = response.async_response_gen()
    await anext(tokens)
    await tokens.aclose()
    assert stored(store.load("a"))[2:] == ["Broken off", "All is"]


async def test_streams_that_fail_leave_nothing(engine, store):
    engine._llm.error = ConnectionError()
    with pytest.raises(ConnectionError):
        list(engine.stream_chat("Why?").response_gen)
    engine._llm.error = ConnectionError()
    with pytest.raises(ConnectionError):
        [_ async for _ in (await engine.astream_chat("Why?")).async_response_gen()]
    assert store.chats() == []


def test_chat_history_is_part_of_the_turn(engine):
    engine.chat("First")
    edited = [engine.chat_history[0], *small_talk(1, words=0)[1:]]
    engine._llm.error = ConnectionError()
    with pytest.raises(ConnectionError):
        engine.chat("Lost", chat_history=edited)
    assert texts(engine.chat_history) == ["First", "All is well."]
    engine.chat("Second", chat_history=edited)
    turns = [(message.content, message.turn) for message in engine.memory.context.all_messages()]
    assert turns == [("First", 0), ("A0 ", 0), ("Second", 1), ("All is well.", 1)]


def test_a_streamed_reply_with_reasoning_is_the_same_record():
    class Thinker(Model):
        def chat(self, messages, **kwargs):
            return ChatResponse(
                message=ChatMessage(role="assistant", blocks=[ThinkingBlock(content="Hm"), TextBlock(text="Yes.")])
            )

        def stream_chat(self, messages, **kwargs):
            for piece in ("", "Ye", "s."):
                blocks = [ThinkingBlock(content="Hm"), TextBlock(text=piece)]
                message = ChatMessage(role="assistant", blocks=blocks, additional_kwargs={"thinking_delta": ""})
                yield ChatResponse(message=message, delta=piece)

    engine = MosaicChatEngine(llm=Thinker())
    assert str(engine.chat("Why?")) == str(engine.stream_chat("Why?")) == "Yes."
    assert engine.chat_history[1] == engine.chat_history[3]
    assert engine.chat_history[3].blocks[0] == ThinkingBlock(content="Hm")


async def test_a_retriever_without_an_async_form_does_not_block_the_loop():
    meeting = threading.Barrier(2)

    class Slow(Counting):
        def _retrieve(self, query_bundle):
            meeting.wait(10)
            return super()._retrieve(query_bundle)

    engines = [MosaicChatEngine(Slow(), Model()) for _ in range(2)]
    await asyncio.gather(*(engine.achat("Why?") for engine in engines))
    assert [engine.memory.context.get(ASKED) for engine in engines] == [1, 1]


@pytest.mark.parametrize(("cutoff", "sent"), [(0.1, 1), (0.9, 0)])
def test_postprocessors_decide_what_is_sent(cutoff, sent):
    llm = Model()
    postprocessors = [KnowledgeFeed(), SimilarityPostprocessor(similarity_cutoff=cutoff)]
    engine = MosaicChatEngine(Echo(), llm, node_postprocessors=postprocessors)
    engine.chat("One")
    assert len(engine.chat("Two").source_nodes) == llm.sent.count("Passage about") == sent


@pytest.mark.parametrize(
    ("token_limit", "limit", "expected"), [(None, None, 1744), (900, None, 900), (9000, None, 1744), (900, 1200, 1200)]
)
def test_the_limit_is_its_own_or_the_memorys_within_the_window(token_limit, limit, expected):
    engine = MosaicChatEngine(llm=Model(window=2000), memory=MosaicMemory(token_limit=token_limit), limit=limit)
    assert engine.chat("Why?").report.limit == expected


def test_a_completion_model_gets_a_text_that_fits():
    llm, history = Model(chats=False), small_talk(50)
    for message in history:
        message.additional_kwargs["raw"] = prose(100)
    MosaicChatEngine(Echo(), llm, chat_history=history, limit=500).chat("Why?")
    assert 250 < count_text(llm.sent) <= 500


def test_a_question_with_an_image(provider):
    question = ChatMessage(blocks=[TextBlock(text="What is it?"), ImageBlock(image=png())])
    engine = MosaicChatEngine(Echo(), openai(provider))
    engine.chat(question)
    assert (provider.requests[0].turns[-1].images, engine.chat_history[0]) == (1, question)


def test_reported_usage_corrects_the_count(provider):
    provider.ratio = 1.3
    engine = MosaicChatEngine(llm=openai(provider), chat_history=small_talk(50), limit=1000)
    engine.chat("One")
    provider.limit = 1000
    assert engine.chat("Two").report.tokens >= provider.requests[-1].tokens


def test_a_structured_models_schema_is_counted(provider):
    class Answer(BaseModel):
        part: str

    response = MosaicChatEngine(llm=openai(provider).as_structured_llm(Answer)).chat("Why?")
    assert str(response) == '{"part":"pump"}'
    assert response.report.sections["tools"] > 20


def test_bad_arguments():
    with pytest.raises(InputError, match="selects no knowledge"):
        MosaicChatEngine(Echo(), Model(), MosaicMemory(lens={"messages": {"last": 2}}))
    with pytest.raises(InputError, match="must be a MosaicMemory"):
        MosaicChatEngine(Echo(), Model(), ChatMemoryBuffer.from_defaults())
    with pytest.raises(InputError, match="pass context= to MosaicMemory"):
        MosaicChatEngine(Echo(), Model(), MosaicMemory(), context=ContextManager())
    with pytest.raises(InputError, match="must be a user message"):
        MosaicChatEngine(llm=Model()).chat(assistant("Hi"))
