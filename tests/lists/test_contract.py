"""The contract suite for `with_limit`: every promise that is not about slots, knowledge or a store."""

import pytest

from tests.contract import test_guarantees as guarantees
from tests.contract import test_known_failures as failures
from tests.contract import test_production as production
from tests.contract.chats import talk
from tests.lists.support import LIMITED, LimitedAgent, LimitedGraph
from tests.llama_index_adapter.support import HashEmbedding, prose
from tests.providers import test_every_client as every_client
from tests.providers.chats import SYSTEM, calling
from tests.providers.clients import clients_of

sequences = failures.TestBrokenSequences()
dropped = failures.TestWhatIsDropped()
budgeted = failures.TestTheWholeRequestIsBudgeted()
summaries = failures.TestSummaries()


def through(apis=None, drivers=LIMITED):
    cases = [(driver, api) for driver in drivers for api in apis or clients_of(driver)]
    return pytest.mark.parametrize("make", cases, indirect=True, ids=[f"{d.__name__}-{api}" for d, api in cases])


def promises(*tests):
    return pytest.mark.parametrize("promise", tests, ids=lambda test: test.__name__)


@pytest.fixture
def make(request, provider):
    driver, api = request.param

    def make(limit=4000, **keywords):
        provider.limit = limit
        return driver(provider, None, limit=limit, llm=clients_of(driver)[api](provider), **keywords)

    return make


@through()
@pytest.mark.parametrize("stream", [False, True])
@promises(every_client.test_a_long_chat, every_client.test_whatever_is_stored_is_mended_in_the_request_only)
async def test_through_every_client_whole_and_streamed(request, make, provider, stream, promise):
    is_mistral_stream = stream and request.node.callspec.params["make"] == (LimitedAgent, "mistral")
    if is_mistral_stream and promise is every_client.test_a_long_chat:
        pytest.skip("LlamaIndex's own agent stores each piece of this client's stream again, with or without a limit")
    await promise(make, provider, stream)


@through()
async def test_an_overflow_through_every_client(make, provider):
    await every_client.test_an_overflow_is_fitted_to_the_figure_that_it_states(make, provider)


@through(["openai"])
@promises(
    guarantees.test_a_lens_chooses_the_history,
    guarantees.test_a_failed_call_does_not_spoil_the_next,
    sequences.test_a_call_and_its_result_stay_or_go_together,
    sequences.test_a_long_result_is_shortened_and_the_question_stays,
    sequences.test_a_later_system_message_becomes_a_note,
    dropped.test_a_question_over_the_limit_is_an_error_with_the_numbers,
    dropped.test_a_run_of_six_messages_is_stored_whole_under_a_lens_of_four,
    budgeted.test_system_text_and_tools,
    budgeted.test_a_huge_result_fits_the_very_next_call_and_is_stored_whole,
    failures.TestCounts().test_special_tokens_and_a_million_spaces_are_text,
    failures.TestLeaks().test_two_chats_on_one_object,
    production.test_opentelemetry_gets_the_figures_and_no_text,
)
async def test_the_other_promises(make, provider, promise):
    await promise(make, provider)
    assert provider.refusals == []


@through(["openai"])
@promises(
    summaries.test_a_summarizer_that_times_out_changes_nothing, summaries.test_all_evicted_results_reach_the_summarizer
)
async def test_summaries(make, promise):
    await promise(make)


@through(["openai"])
@promises(guarantees.test_options_are_checked_when_the_adapter_is_made, budgeted.test_a_reserve_that_equals_the_window)
def test_options(make, promise):
    promise(make)


@through(["openai"])
@pytest.mark.parametrize("recall", [True, False])
async def test_recall(make, provider, recall):
    await guarantees.test_recall_needs_no_set_up(make, provider, recall)


@through(["openai"], [LimitedGraph])
async def test_the_report_and_the_figures(make, provider):
    await guarantees.test_the_report_explains_a_cut(make, provider)
    for stream in (False, True):
        await production.test_the_models_run_has_the_figures_as_langsmith_gets_it(make, stream)


@through(["openai"])
async def test_a_summary_and_vectors_are_made_once_and_stay_out_of_the_stream(make, provider):
    provider.respond = lambda request: "They spoke of valves." if "running summary" in request.text else "Answer"
    embed = HashEmbedding()
    driver = make(limit=1500, embed=embed, summarizer=make().model())
    provider.limit = None
    driver.seed(guarantees.OLD_FACT)
    assert await driver.ask("wardrobe?", stream=True) == "Answer"
    summarized = len(provider.requests)
    await driver.ask("wardrobe?")
    assert len(provider.requests) == summarized + 1
    assert all(text in provider.requests[-1].text for text in ("They spoke of valves.", "zebra-4711"))
    assert sum("zebra-4711" in text for text in embed.seen) == 1


@through(["anthropic", "bedrock"])
async def test_claude_reads_most_input_from_its_cache_and_refuses_no_thinking(make, provider):
    def look(page: int) -> str:
        """Read a page."""
        return prose(150, page)

    provider.respond = calling(3)
    driver = make(limit=8000, system=SYSTEM, tools=[look])
    for turn in range(6):
        await driver.ask(prose(25, turn))
    assert provider.refusals == []
    assert provider.read_share > 0.7


@through(["anthropic"])
@pytest.mark.parametrize("stream", [False, True])
async def test_reported_usage_corrects_later_requests(make, provider, stream):
    driver = make(limit=3000, recall=False)
    provider.limit = None
    provider.ratio = 2.5
    driver.seed(talk(60))
    for turn in range(3):
        await driver.ask(f"Question {turn}", stream=stream)
    assert provider.requests[0].tokens > 3000 >= provider.requests[-1].tokens
