"""Embeddings and summaries."""

import re
from collections import Counter

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListChatModel
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import CompletionResponse, MockLLM

from benchmarks import checker
from mosaic import Store
from tests.compiler.chats import accepted, call, chat, reply, result, small_talk, text, user, words
from tests.recall.test_recall import chatter, remembering

ASK = {"limit": 600, "question": "Which boat do I own?"}


def meaning(text):
    return [float(bool(re.search("kayak|boat", text))), 0.1, len(text) % 7 / 50]


class Embedder:
    def __init__(self):
        self.batches = []

    def __call__(self, texts):
        self.batches.append(texts)
        return [meaning(text) for text in texts]


class LangChainEmbedder(Embeddings):
    def embed_documents(self, texts):
        return [meaning(text) for text in texts]

    def embed_query(self, text):
        return meaning(text)


class LlamaIndexEmbedder(BaseEmbedding):
    def _get_text_embedding(self, text):
        return meaning(text)

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, text):
        return meaning(text)


async def async_embedder(texts):
    return [meaning(text) for text in texts]


@pytest.mark.parametrize("embed", [Embedder(), LangChainEmbedder(), LlamaIndexEmbedder(), async_embedder])
@pytest.mark.parametrize("asynchronous", [False, True])
async def test_embeddings_find_what_words_miss(embed, asynchronous):
    context = remembering("I have a kayak.")
    assert "kayak" not in text(context.compile(**ASK))
    await context.aprepare(**ASK, embed=embed) if asynchronous else context.prepare(**ASK, embed=embed)
    assert "kayak" in text(accepted(context.compile(**ASK, embed=embed)))


def test_each_message_is_embedded_once_in_batches_even_across_restarts(tmp_path):
    embed, url = Embedder(), f"sqlite:///{tmp_path}/chats.db"
    for turn in range(3):
        store = Store(url)
        with store.turn("a") as context:
            context.add_messages(remembering("I have a kayak.").all_messages() if turn == 0 else [])
            context.add_message("user", f"Which boat, {turn}?")
            context.prepare(limit=600, embed=embed)
            assert "kayak" in text(context.compile(limit=600))
            context.add_message("assistant", f"Reply {turn}")
        store.close()
    assert set(Counter(text for batch in embed.batches for text in batch).values()) == {1}
    assert len(embed.batches) <= 10


def test_nothing_is_embedded_while_the_chat_fits():
    embed = Embedder()
    chat(*chatter(3)).prepare(**ASK, embed=embed)
    assert embed.batches == []


def test_vectors_that_a_rollback_undid_are_stored_again_without_being_paid_for_again():
    embed, context = Embedder(), remembering("I have a kayak.")
    transaction = context.begin_turn()
    context.prepare(**ASK, embed=embed)
    transaction.rollback()
    assert context.snapshot()["embeddings"] == {}
    embed.batches.clear()
    context.prepare(**ASK, embed=embed)
    assert (embed.batches, len(context.snapshot()["embeddings"]) > 200) == ([], True)


def times_out(_):
    raise TimeoutError("too slow")


@pytest.mark.parametrize("embed", [times_out, lambda texts: [[1.0]] * 2, lambda texts: [[float("nan")]] * len(texts)])
def test_recall_goes_on_when_the_embedder_fails(embed, caplog):
    context = remembering("My boat is red.")
    context.prepare(**ASK, embed=embed)
    assert "My boat is red." in text(context.compile(**ASK, embed=embed))
    assert "embedder failed" in caplog.text


class Summarizer:
    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        return f"Summary number {len(self.requests)}."


def test_the_summary_is_renewed_only_when_the_window_moves():
    summarize, context, starts = Summarizer(), chat(), set()
    for turn in range(60):
        context.add_message("user", f"Ask {turn}: {words(20)}")
        context.prepare(limit=1000, summarizer=summarize)
        prompt = accepted(context.compile(limit=1000, summarizer=summarize))
        starts.add(next(message.turn for message in prompt.messages if message.id))
        seen = text(prompt) + "".join(summarize.requests)
        assert all(f"Ask {earlier}:" in seen for earlier in range(turn))
        context.add_message("assistant", f"Told {words(20)}")
        context.next_turn()
    assert len(starts) - 1 <= len(summarize.requests) <= len(starts) <= 14  # the first renewal takes two
    assert f"Summary number {len(summarize.requests)}." in prompt.messages[0].content
    assert "Summary number 1." in summarize.requests[1]
    assert len(context.all_messages()) == 120


def test_all_evicted_results_reach_the_summarizer_in_pieces():
    summarize, context = Summarizer(), chat(user("Read them"))
    for n in range(12):
        context.add_messages([call(f"c{n}"), result(f"c{n}", " ".join(f"w{n}x{i}" for i in range(500)))])
    context.add_messages([reply("Read."), *small_talk(30), user("So?")])
    context.prepare(limit=1000, summarizer=summarize)
    assert len(set(re.findall(r"w\d+x\d+", "".join(summarize.requests)))) == 12 * 500
    assert max(map(checker.text_tokens, summarize.requests)) <= 1000


def test_results_that_are_only_masked_reach_the_summarizer_too():
    summarize, context = Summarizer(), chat(user("Read them"))
    for n in range(12):
        context.add_messages([call(f"c{n}"), result(f"c{n}", f"Report{n}end {words(500)}")])
    context.add_messages([reply("Read."), user("So?")])
    context.prepare(limit=2000, summarizer=summarize)
    prompt = accepted(context.compile(limit=2000))
    assert all(f"Report{n}end" in text(prompt) + "".join(summarize.requests) for n in range(12))
    assert "Summary number" in text(prompt)


@pytest.mark.parametrize(
    "summarizer", [times_out, lambda _: "", lambda _: " ... ", lambda _: None, lambda asked: asked]
)
def test_a_failed_or_useless_summary_changes_nothing(summarizer):
    context = chat(*small_talk(40), user("So?"))
    before, prompt = context.snapshot(), context.compile(limit=600)
    context.prepare(limit=600, summarizer=summarizer)
    assert context.snapshot() == before
    assert context.compile(limit=600, summarizer=summarizer).messages == prompt.messages


def test_a_long_summary_keeps_to_its_cap():
    context = chat(*small_talk(40), user("So?"))
    context.prepare(limit=1000, summarizer=lambda _: words(3000))
    assert 100 < accepted(context.compile(limit=1000)).report.sections["summary"] <= 150


def test_a_summary_is_stored_with_the_chat_and_respects_the_lens():
    def lens(hidden):
        return {"name": "support", "messages": {"filter": lambda message: hidden not in message.content}}

    summarize, context, restored = Summarizer(), chat(user("pin QX77"), reply("Noted"), *small_talk(40)), chat()
    context.prepare(lens("QX77"), **ASK, summarizer=summarize)
    restored.restore(context.snapshot())
    assert "QX77" not in "".join(summarize.requests)
    assert "Summary number" in text(restored.compile(lens("QX77"), **ASK))
    for other in (lens("Question 1:"), {"messages": {"last": 40}}):
        assert "Summary number" not in text(restored.compile(other, **ASK))


class Completer(MockLLM):
    def complete(self, prompt, **_):
        return CompletionResponse(text="They talked.")


@pytest.mark.parametrize("model", [FakeListChatModel(responses=["They talked."]), Completer()])
async def test_either_frameworks_model_can_summarize(model):
    one, other = chat(*small_talk(40)), chat(*small_talk(40))
    one.prepare(**ASK, summarizer=model)
    await other.aprepare(**ASK, summarizer=model)
    assert "They talked." in text(one.compile(**ASK))
    assert "They talked." in text(other.compile(**ASK))


def only(who):
    return {"messages": {"filter": lambda message: message.tags.get("who") == who}}


def said_by(who, exchanges):
    return [message.replace(tags={"who": who}) for message in small_talk(exchanges)]


@pytest.mark.parametrize("max_messages", [0, 60])
def test_lenses_from_one_factory_keep_their_summaries_apart(max_messages):
    context = chat(*said_by("a", 30), max_messages=max_messages)
    context.prepare(only("a"), **ASK, summarizer=lambda _: "The secret of a.")
    context.add_messages(said_by("b", 30))
    assert "secret" not in text(context.compile(only("b"), **ASK))
    context.prepare(only("b"), **ASK, summarizer=lambda _: "The story of b.")
    assert ("secret" in text(context.compile(only("a"), **ASK))) == (not max_messages)


@pytest.mark.parametrize("messages", [{"last": 100}, {"filter": lambda message: "QX77" not in message.content}])
def test_the_embedder_sees_only_what_the_lens_selects(messages):
    embed = Embedder()
    chat(user("pin QX77"), *chatter(100)).prepare({"messages": messages}, **ASK, embed=embed)
    assert len(embed.batches) > 1
    assert "QX77" not in str(embed.batches)


def test_one_text_that_the_embedder_refuses_does_not_hold_up_the_others():
    def embed(texts):
        return times_out(texts) if "poison" in texts else [meaning(text) for text in texts]

    context = chat(user("poison"), *remembering("I have a kayak.").all_messages())
    for _ in range(3):
        context.prepare(**ASK, embed=embed)
    assert "kayak" in text(context.compile(**ASK))


def test_small_talk_recalls_nothing_by_meaning():
    context, ask = remembering("I have a kayak."), {"limit": 600, "question": "Thanks!", "embed": Embedder()}
    context.prepare(**ask)
    assert "recall" not in context.compile(**ask).report.sections


def test_a_backlog_is_summarized_even_if_some_calls_fail():
    summarize, context = Summarizer(), chat(*small_talk(150))
    for _ in range(10):
        context.prepare(**ASK, summarizer=lambda asked: summarize(asked) and (len(summarize.requests) % 5 and "Fine."))
    assert "Fine." in text(context.compile(**ASK))


def test_a_non_answer_does_not_replace_a_summary():
    context = chat(*small_talk(40))
    context.prepare(**ASK, summarizer=lambda _: "They talked.")
    context.add_messages(small_talk(40))
    context.prepare(**ASK, summarizer=lambda _: "N/A")
    assert "They talked." in text(context.compile(**ASK))


@pytest.mark.parametrize("answer", ["Error code: 429 - rate limited", "I'm sorry, but I can't help with that request."])
def test_an_error_text_or_a_refusal_does_not_become_the_summary(answer):
    context = chat(*small_talk(50))
    context.prepare(limit=1000, question="So?", summarizer=lambda _: "They talked.")
    context.add_messages(small_talk(50))
    context.prepare(limit=1000, question="So?", summarizer=lambda _: answer)
    assert "They talked." in text(context.compile(limit=1000, question="So?"))


def test_the_summarizer_is_asked_to_keep_the_language():
    chat(*small_talk(50)).prepare(limit=1000, question="E então?", summarizer=(summarize := Summarizer()))
    assert "in the language of the chat" in summarize.requests[0]


def test_a_sliding_lens_does_not_summarize_afresh_on_every_turn():
    summarize, context = Summarizer(), chat(*small_talk(50))
    for _ in range(60):
        context.add_messages(small_talk(1))
        context.prepare({"messages": {"last": 100}}, limit=1000, question="So?", summarizer=summarize)
    assert len(summarize.requests) < 30


def test_room_that_the_best_matches_leave_goes_to_the_next_closest_in_meaning():
    def embed(texts):  # the paddle is closer than most, and too far to be a match
        return [[1.0 if re.search("kayak|boat", text) else 0.05 * ("paddle" in text), 1.0] for text in texts]

    context = chat(user("The paddle is red."), *chatter(100), user("I have a kayak."), *chatter(300))
    ask = {"limit": 2000, "question": "Which boat did I buy?", "embed": embed}
    context.prepare(**ask)
    assert "paddle" in text(accepted(context.compile(**ask)))
