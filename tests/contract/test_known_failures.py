"""Inputs on which the frameworks' own memory is known to fail, through every adapter that can meet them."""

import asyncio
import json
import threading
from itertools import pairwise

import pytest

from mosaic import BudgetError, ConflictError, Slot, SlotValueError, current_context
from tests.contract.chats import say, talk, texts, through, tool_exchange
from tests.contract.drivers import AGENTS, ALL, CHAINS, FULL, SEE_QUESTION, STORED
from tests.llama_index_adapter.support import data_url, prose
from tests.support.provider import Reply

ITEMS = Slot("items", list[str])
COUNT = Slot("count", int)


def returning(text):
    def read() -> str:
        """Read."""
        return text

    return read


class TestBrokenSequences:
    @through(ALL)
    async def test_a_call_and_its_result_stay_or_go_together(self, make, provider):
        driver = make(lens={"messages": {"last": 3}})
        driver.seed(tool_exchange("In stock"))
        await driver.ask("And the price?")
        assert "Found it" in provider.requests[0].text

    @through(AGENTS)
    async def test_a_long_result_is_shortened_and_the_question_stays(self, make, provider):
        await make(limit=100, tools=[returning(prose(300))]).ask("use read")
        assert provider.requests[1].question == "use read"
        assert "omitted" in provider.requests[1].text

    @through(AGENTS)
    async def test_a_cancelled_tool_leaves_no_unanswered_call(self, make, provider):
        started = asyncio.Event()

        async def slow() -> str:
            """Take a long time."""
            started.set()
            await asyncio.Event().wait()

        driver = make(tools=[slow])
        task = asyncio.create_task(driver.ask("use slow"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await driver.ask("Hello?")
        assert provider.requests[-1].question == "Hello?"

    @through(ALL)
    async def test_a_later_system_message_becomes_a_note(self, make, provider):
        driver = make()
        driver.seed([say("system", "Be brief."), *talk(1), say("system", "The shop has closed.")])
        await driver.ask("Why?")
        assert [turn.text for turn in provider.requests[0].turns if turn.role == "system"] == ["Be brief."]
        assert "The shop has closed." in provider.requests[0].text


class TestWhatIsDropped:
    @through(SEE_QUESTION)
    async def test_a_question_over_the_limit_is_an_error_with_the_numbers(self, make, provider):
        with pytest.raises(BudgetError, match=r"limit is 100: \d+ short"):
            await make(limit=100).ask(prose(300))
        assert provider.requests == []

    @through(FULL)
    async def test_of_two_parts_the_more_important_stays(self, make, provider):
        def step():
            current_context().set(Slot("aside", str, persistence="transient"), prose(100, 1))
            current_context().set(Slot("rule", str), prose(100, 2))

        await make(limit=230, step=step).ask("use step")
        assert prose(100, 2) in provider.requests[-1].text
        assert prose(100, 1) not in provider.requests[-1].text

    @through(AGENTS)
    async def test_a_run_of_six_messages_is_stored_whole_under_a_lens_of_four(self, make, provider):
        provider.script = [Reply(calls=[("read", {})])] * 2
        driver = make(lens={"messages": {"last": 4}}, tools=[returning("Text")])
        await driver.ask("Read twice")
        assert len(texts(driver.context())) == 6


class TestTheWholeRequestIsBudgeted:
    @through(FULL)
    async def test_system_text_and_tools(self, make, provider):
        driver = make(limit=5300, system=prose(4900), tools=[returning("Text")])
        driver.seed(talk(6))
        await driver.ask("Why?")
        assert "A5" in provider.requests[0].text

    @through(AGENTS)
    async def test_a_huge_result_fits_the_very_next_call_and_is_stored_whole(self, make, provider):
        driver = make(limit=500, tools=[returning(prose(10_000))])
        await driver.ask("use read")
        assert len(provider.requests) == 2
        assert texts(driver.context())[2] == prose(10_000)

    @through(CHAINS)
    async def test_forty_turns_of_retrieval_chat(self, make, provider):
        driver = make(
            limit=3900,
            system=prose(600),
            passages=lambda q: [f"Page {n} {prose(400, q[:9] + str(n))}" for n in range(6)],
        )
        for turn in range(40):
            await driver.ask(prose(200, turn))
        assert [request.question for request in provider.requests] == [prose(200, turn) for turn in range(40)]
        assert all("Page 0" in request.text for request in provider.requests)

    @through(ALL)
    def test_a_reserve_that_equals_the_window(self, make):
        with pytest.raises(BudgetError, match=r"reserve of 2000 .* limit of 2000"):
            make(limit=2000, reserve=2000)


class TestCounts:
    @through(FULL)
    async def test_images_cost_by_size(self, make):
        driver, tokens = make(), []
        for chat, url in enumerate([data_url(32), data_url(2048), "https://example.invalid/a.png"]):
            driver.seed(
                [say("user", [{"type": "image_url", "image_url": {"url": url}}]), say("assistant", "Red")], str(chat)
            )
            await driver.ask("Why?", str(chat))
            tokens.append(driver.report.tokens)
        assert tokens[0] + 400 < tokens[1] <= tokens[2]

    @through(FULL)
    async def test_a_self_hosted_model_and_another_script_are_estimated_high(self, make, provider):
        driver = make(limit=600, model="our-own-7b")
        driver.seed([say(role, "泵不启动，请检查密封圈。" * 5) for role in ("user", "assistant") * 20])
        await driver.ask("为什么？")
        assert driver.report.is_estimate
        assert driver.report.tokens >= provider.requests[0].tokens

    @through(ALL)
    async def test_special_tokens_and_a_million_spaces_are_text(self, make, provider):
        driver = make(limit=500)
        driver.seed([say("user", "a" + " " * 1_000_000 + "b"), say("assistant", "Ok"), *talk(4)])
        await driver.ask("<|endoftext|>")
        await driver.ask("Why?")
        assert "<|endoftext|>" in provider.requests[-1].text


class TestSummaries:
    @through(ALL)
    async def test_a_summarizer_that_times_out_changes_nothing(self, make):
        def summarizer(prompt):
            raise TimeoutError

        driver = make(limit=1000, reserve=20, summarizer=summarizer)
        driver.seed(talk(30))
        await driver.ask("Why?")
        assert len(texts(driver.context())) == 62

    @through(ALL)
    async def test_all_evicted_results_reach_the_summarizer(self, make):
        prompts = []
        driver = make(limit=1000, reserve=20, summarizer=lambda prompt: prompts.append(prompt) or "Parts were found.")
        results = [tool_exchange(f"start{n}. {prose(500, n)} end{n}.", f"c{n}") for n in range(12)]
        driver.seed([*(message for exchange in results for message in exchange), *talk(12)])
        await driver.ask("Why?")
        assert all(f"{part}{n}." in "".join(prompts) for n in range(12) for part in ("start", "end"))


class TestLeaks:
    @through(ALL)
    async def test_two_chats_on_one_object(self, make, provider):
        driver = make()
        for _ in range(2):
            await asyncio.gather(*(driver.ask(f"I am {name}", name) for name in ("alice", "bob")))
        assert [("alice" in request.text) + ("bob" in request.text) for request in provider.requests] == [1] * 4
        assert texts(driver.context("bob"))[::2] == ["I am bob"] * 2

    @through(FULL)
    async def test_changing_a_value_that_was_read_changes_nothing(self, make):
        def step():
            current_context().set(ITEMS, ["a"])
            current_context().get(ITEMS).append("b")

        driver = make(step=step)
        await driver.ask("use step")
        assert driver.context().get(ITEMS) == ["a"]


class TestAtomicity:
    @through(STORED)
    @pytest.mark.parametrize("same_slot", [False, True])
    async def test_two_overlapping_turns(self, make, same_slot):
        meeting = threading.Barrier(2)

        def step():
            place = meeting.wait(10)
            current_context().set(Slot("count" if same_slot else f"count{place}", int), place)

        driver = make(step=step)
        outcomes = await asyncio.gather(*(driver.ask(f"use step {n}") for n in "12"), return_exceptions=True)
        assert sorted(isinstance(outcome, ConflictError) for outcome in outcomes) == [False, same_slot]
        messages = driver.context().all_messages()
        size = len(messages) // (2 - same_slot)
        for turn in (messages[:size], messages[-size:]):
            assert turn[0].content in turn[-1].content != turn[0].content

    @through(FULL)
    async def test_a_value_of_the_wrong_type_is_refused_at_the_write(self, make):
        def step():
            with pytest.raises(SlotValueError):
                current_context().set(COUNT, "three")
            current_context().set(COUNT, 3)

        driver = make(step=step)
        await driver.ask("use step")
        assert driver.context().get(COUNT) == 3

    @through(CHAINS)
    async def test_a_retried_step_and_a_retried_turn_add_one_item(self, make, provider):
        def step():
            for fails in (True, True, False):
                transaction = current_context().begin_turn()
                current_context().update(ITEMS, lambda items: [*(items or []), "seal"])
                transaction.rollback() if fails else transaction.commit()
            provider.fails = next(outages)

        outages, driver = iter([bool, None]), make(step=step)
        with pytest.raises(Exception, match="Out of order"):
            await driver.ask("use step")
        provider.fails = None
        await driver.ask("use step")
        assert driver.context().get(ITEMS) == ["seal"]

    @through(FULL)
    async def test_a_streamed_turn_is_the_same_record(self, make):
        driver, records = make(step=lambda: "Done"), []
        for chat in ("whole", "streamed"):
            await driver.ask("use step", chat, stream=chat == "streamed")
            messages = driver.context(chat).all_messages()
            records.append(
                [(m.role, m.content, m.blocks, [(c.name, c.arguments) for c in m.tool_calls]) for m in messages]
            )
        assert records[0] == records[1]


class TestCost:
    @through(ALL)
    async def test_the_window_moves_rarely_and_the_record_grows_with_the_text(self, make, provider):
        provider.respond = lambda request: prose(20, request.question)
        driver, sizes = make(limit=1000, reserve=30, recall=False), []
        for turn in range(60):
            await driver.ask(f"U{turn} {prose(20, turn)}")
            if turn in (29, 59):
                sizes.append(len(json.dumps(driver.context().snapshot())))
        starts = [request.turns[0].text for request in provider.requests]
        assert 0 < sum(one != other for one, other in pairwise(starts)) <= 10
        assert sizes[1] < 2.1 * sizes[0]


class TestDataStaysData:
    @through(FULL)
    async def test_json_in_a_chunk_a_slot_and_the_history(self, make, provider):
        chunk, value, typed = '{"a": {"b": "{input}"}}', '{"c": "{query_str}"}', '{"d": "{context_str} {history}"}'
        driver = make(passages=lambda question: [chunk], step=lambda: current_context().set(Slot("data", str), value))
        driver.seed([say("user", typed), say("assistant", "Ok")])
        await driver.ask("use step")
        assert all(text in provider.requests[-1].text for text in (chunk, value, typed))
