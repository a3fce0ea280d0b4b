"""What every adapter promises, as the table in docs/adapters.md states it."""

import ast
from pathlib import Path

import openai
import pytest

from mosaic import InputError, Slot, current_context, define_lens
from tests.contract.chats import say, talk, texts, through
from tests.contract.drivers import AGENTS, ALL, CHAINS, FULL, SEE_QUESTION, STORED
from tests.llama_index_adapter.support import HashEmbedding, prose

PRODUCT = Slot("product", str)
TOKEN = Slot("token", str, persistence="internal")
OLD_FACT = [say("user", "My locker code is zebra-4711."), say("assistant", "Thanks."), *talk(30)]


@through(ALL)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_long_chat_fits_is_accepted_and_is_kept_whole(make, provider, stream):
    driver = make(limit=600)
    provider.limit += 20  # a message history never sees the question
    driver.seed(talk(30))
    replies = [await driver.ask(f"Question {n}", stream=stream) for n in range(3)]
    assert provider.requests[-1].question == "Question 2"
    assert replies[1] in provider.requests[-1].text
    assert texts(driver.context()) == [
        *(message["content"] for message in talk(30)),
        *(text for n, reply in enumerate(replies) for text in (f"Question {n}", reply)),
    ]


@through(ALL)
async def test_a_lens_chooses_the_history(make, provider):
    driver = make(lens=define_lens("no old", messages={"filter": lambda message: "0" not in message.content}))
    driver.seed(talk(2, words=0))
    await driver.ask("Why?")
    assert [turn.text for turn in provider.requests[0].turns] == ["U1 ", "A1 ", "Why?"]


@through(FULL)
async def test_slots_last_and_an_internal_one_is_never_sent(make, provider):
    def step():
        current_context().set(PRODUCT, "MX-500")
        current_context().set(TOKEN, "hunter2")

    driver = make(step=step)
    await driver.ask("use step")
    driver.step = lambda: None
    await driver.ask("And now?")
    assert "MX-500" in provider.requests[-1].text
    assert not any("hunter2" in str(request.body) for request in provider.requests)
    assert driver.context().get(TOKEN) == "hunter2"


@through(CHAINS)
async def test_a_failed_turn_stores_no_slot_and_spoils_nothing(make, provider):
    def step():
        current_context().set(PRODUCT, "lost")
        provider.fails = bool

    driver = make(step=step)
    with pytest.raises(openai.InternalServerError):
        await driver.ask("use step")
    assert driver.context().get(PRODUCT) is None
    driver.step, provider.fails = lambda: None, None
    await driver.ask("Again")
    assert "lost" not in provider.requests[-1].text


@through(AGENTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_run_that_fails_after_a_tool_keeps_its_result_and_its_writes(make, provider, stream):
    def step():
        current_context().set(PRODUCT, "MX-500")
        provider.fails = bool
        return "Refunded."

    driver = make(step=step)
    with pytest.raises(openai.InternalServerError):
        await driver.ask("use step", stream=stream)
    provider.fails = None
    await driver.ask("And now?")
    assert ("Refunded." in provider.requests[-1].text, "MX-500" in provider.requests[-1].text) == (True, True)
    assert (texts(driver.context())[:4], driver.context().get(PRODUCT)) == (
        ["use step", "", "Refunded.", "And now?"],
        "MX-500",
    )


@through(STORED)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_failed_turn_stores_no_message(make, provider, store, stream):
    provider.fails = bool
    with pytest.raises(openai.InternalServerError):
        await make().ask("Why?", stream=stream)
    assert store.chats() == []


@through(ALL)
async def test_a_failed_call_does_not_spoil_the_next(make, provider):
    driver, provider.fails = make(), bool
    with pytest.raises(openai.InternalServerError):
        await driver.ask("Why?")
    provider.fails = None
    assert await driver.ask("Why?")


@through(FULL)
async def test_the_report_explains_a_cut(make, provider):
    driver = make(limit=600)
    driver.seed(talk(30))
    await driver.ask("Why?")
    assert provider.requests[0].tokens <= driver.report.tokens <= 600
    assert "cut by the budget" in driver.report.why("U3 ")


@through(SEE_QUESTION)
@pytest.mark.parametrize("recall", [True, False])
async def test_recall_needs_no_set_up(make, provider, recall):
    driver = make(limit=600, **({} if recall else {"recall": False}))
    driver.seed(OLD_FACT)
    await driver.ask("What is my locker code?")
    assert ("zebra-4711" in provider.requests[0].text) is recall


@through(SEE_QUESTION)
async def test_embeddings_find_by_meaning_and_are_made_once(make, provider):
    embed = HashEmbedding()
    driver = make(limit=600, embed=embed)
    driver.seed(OLD_FACT)
    for _ in range(2):
        await driver.ask("wardrobe?")
    assert "zebra-4711" in provider.requests[0].text
    assert sum("zebra-4711" in text for text in embed.seen) == 1
    assert driver.context().snapshot()["embeddings"]


@through(ALL)
async def test_a_summary_is_stored_with_the_chat_and_stays_out_of_the_stream(make, provider):
    provider.respond = lambda request: "They spoke of valves." if "running summary" in request.text else "Answer"
    driver = make(limit=1500, summarizer=make().model())
    provider.limit = None
    driver.seed(talk(30))
    assert await driver.ask("Why?", stream=True) == "Answer"
    summarized = len(provider.requests)
    await driver.ask("How?")
    assert len(provider.requests) == summarized + 1
    assert "They spoke of valves." in provider.requests[-1].text
    assert "They spoke of valves." in str(driver.context().snapshot()["derived"])


@through(FULL)
async def test_knowledge_shares_the_budget_and_lasts_one_turn(make, provider):
    first = [f"First {n} {prose(200, n)}" for n in range(20)]
    driver = make(limit=1500, passages=lambda question: [] if "now" in question else first)
    driver.seed(talk(30))
    await driver.ask("use step")
    assert "First 0" in provider.requests[-1].text
    await driver.ask("And now?")
    assert "First" not in provider.requests[-1].text


@through(ALL)
def test_options_are_checked_when_the_adapter_is_made(make):
    with pytest.raises(InputError, match="recall must be True or False"):
        make(recall="yes")


def test_no_adapter_imports_a_frameworks_own_trimmer():
    trimmers = {"trim_messages", "get_tokenizer", "TokenCounter", "PromptHelper", "estimate_tokens"}
    sources = list((Path(__file__).parents[2] / "integrations").rglob("*.py"))
    assert len(sources) > 20
    for source in sources:
        imports = (node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, ast.ImportFrom))
        assert trimmers.isdisjoint(alias.name for node in imports for alias in node.names), source
