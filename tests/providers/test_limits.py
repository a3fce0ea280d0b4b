"""Windows, and limits on media."""

import importlib

import pytest
from langchain_core.messages import HumanMessage

from langchain_mosaic import record_requests, with_memory
from llama_index_mosaic.models import model_of
from mosaic import ContextManager, InputError, Message, ToolCall
from mosaic.adapters import Model, Options
from mosaic.providers.profiles import profile_for
from mosaic.providers.refusals import is_overflow, share_that_fits
from tests.contract.chats import talk
from tests.langchain_adapter.fakes import ALICE
from tests.providers.clients import LANGCHAIN, LLAMA_INDEX, picture

PACKAGES = {
    "openai": "openai",
    "anthropic": "anthropic",
    "aws": "bedrock",
    "google_genai": "gemini",
    "mistralai": "mistral",
}


@pytest.mark.parametrize("package", PACKAGES)
def test_every_shipped_profile_gives_a_usable_limit(package):
    profiles = importlib.import_module(f"langchain_{package}.data._profiles")._PROFILES
    # Speech and image models come with no window at all.
    chat_models = {name: p for name, p in profiles.items() if p.get("max_input_tokens") != 0 and "embed" not in name}
    assert len(chat_models) > 10
    for name, profile in chat_models.items():
        window, greatest = profile.get("max_input_tokens"), profile.get("max_output_tokens")
        model = Model(name, window=window, output=None, api=PACKAGES[package], greatest_output=greatest)
        assert (window or 16_000) // 2 <= model.complete(Options()).usable <= (window or 1_048_576), name


def limit_of(llm):
    with record_requests() as sent:
        with_memory(llm).invoke("hi", ALICE)
    return sent[0].report.limit


def test_default_limits(provider):
    gpt = LANGCHAIN["openai"](provider)
    assert limit_of(LANGCHAIN["mistral"](provider)) == 262_144 - 262_144 // 3
    assert limit_of(LANGCHAIN["responses"](provider)) == 272_000
    assert model_of(LLAMA_INDEX["responses"](provider)).complete(Options()).usable == 272_000
    assert limit_of(LANGCHAIN["gemini"](provider)) == 1_048_576
    assert limit_of(gpt.model_copy(update={"model_name": "anthropic/claude-opus-5", "profile": None})) == 168_000


@pytest.mark.parametrize(("settings", "window", "limit"), [({}, 20_000, 16_000), ({"num_ctx": 8000}, 8000, 7000)])
def test_ollama_is_given_a_window_that_holds_the_request_and_its_reply(provider, store, settings, window, limit):
    with store.turn("alice") as context, record_requests() as sent:
        context.add_messages(talk(200))
        with_memory(LANGCHAIN["ollama"](provider, temperature=0.3, **settings), limit=16_000).invoke("hi")
    assert provider.requests[0].body["options"] == {"num_ctx": window, "temperature": 0.3}
    assert provider.requests[0].tokens < sent[0].report.limit == limit


def test_ollama_without_a_window_asks_for_a_limit(provider):
    with pytest.raises(InputError, match="Pass limit="):
        limit_of(LANGCHAIN["ollama"](provider))


@pytest.mark.parametrize(
    ("api", "size", "sent"), [("anthropic", 8, 100), ("anthropic", 2001, 20), ("bedrock", 8, 20), ("mistral", 8, 8)]
)
def test_the_newest_of_too_many_images_are_sent(provider, api, size, sent):
    shots = [picture(size, 8, shade=shade) for shade in range(130)]
    with record_requests() as requests:
        with_memory(LANGCHAIN[api](provider), limit=150_000).invoke(HumanMessage(["Which?", *shots]), ALICE)
    assert (provider.refusals, provider.requests[0].turns[-1].images) == ([], sent)
    assert requests[0].messages[-1].content[-1] == shots[-1]
    assert "the provider takes no more" in requests[0].report.items[-1].reason


def test_images_give_way_in_batches_so_that_the_cache_lasts():
    context, counts = ContextManager(), []
    for n in range(130):
        context.add_messages([Message("assistant", tool_calls=[ToolCall(f"c{n}", "shoot")])])
        context.add_messages([Message("tool", [picture(shade=n)], tool_call_id=f"c{n}")])
        prompt = context.compile(limit=150_000, model="claude-opus-5-5")
        counts.append(sum(block["type"] == "image_url" for message in prompt.messages for block in message.blocks))
    assert counts == [*range(1, 101), *range(76, 101), *range(76, 81)]


def test_the_report_says_why_an_attachment_is_left_out():
    context = ContextManager()
    context.add_message("user", ["See this", picture(8001, 1)])
    prompt = context.compile(limit=9000, model="claude-opus-5-5")
    assert prompt.messages[0].content == "See this\n[Attachment omitted.]"
    assert prompt.report.items[0].reason == "an attachment is left out: the image is larger than the provider takes"


@pytest.mark.parametrize(("model", "is_kept"), [("claude-opus-5-5", False), ("gpt-4o", True), (None, True)])
def test_compile_alone_gives_a_named_model_legal_ids_and_text(model, is_kept):
    context, given = ContextManager(), "functions.weather:0"
    context.add_messages(
        [Message("user", "\ud83d, \ud83d\ude00"), Message("assistant", tool_calls=[ToolCall(given, "w")])]
    )
    context.add_messages([Message("tool", "Rain", tool_call_id=given)])
    asked, call, result = context.compile(limit=1000, model=model).messages
    assert (asked.content, context.all_messages()[0].content[0]) == ("\ufffd, \U0001f600", "\ud83d")
    assert call.tool_calls[0].id == result.tool_call_id
    assert result.tool_call_id == given if is_kept else result.tool_call_id.isalnum()


def test_the_room_of_omitted_images_goes_to_the_history():
    context = ContextManager()
    for n in range(30):
        context.add_messages([Message("user", [f"Shot {n}", picture(512, 512)]), Message("assistant", "Seen.")])
    assert len(context.compile(limit=2000, model="gpt-3.5-turbo", question="And?").messages) == 61


@pytest.mark.parametrize(
    "wording",
    [
        "maximum context length is 8000 tokens. You requested 10000 tokens "
        "(6000 in the messages, 4000 in the completion)",
        "input length and `max_tokens` exceed context limit: 6000 + 4000 > 8000",
        "maximum context length is 8000 tokens and your request has 6000 input tokens (4000 > 8000 - 6000).",
        "maximum context length is 8000 tokens. You requested 4000 output tokens and your prompt contains 6000 input",
    ],
)
def test_an_overflow_that_counts_the_reply_leaves_it_room(wording):
    assert (is_overflow(ValueError(wording)), share_that_fits(ValueError(wording))) == (True, 4000 / 6000)


@pytest.mark.parametrize(
    ("wording", "share"),
    [
        ("This model's maximum prompt length is 8000 but the request contains 10000 tokens.", 0.8),
        ("request (10000 tokens) exceeds the available context size (8000 tokens)", 0.8),
        ("Input tokens exceed the configured limit of 8000 tokens. Your messages resulted in 10000 tokens.", 0.8),
        ("Too many input tokens. Max input tokens: 8000, request input token count: 10000", 0.8),
        ("Your request exceeded model token limit: 8000 (requested: 10000)", 0.8),
        ("The input (10000 tokens) is longer than the model's context length (8000 tokens).", 0.8),
        ("Prompt exceeds max length", None),
        ("invalid params, context window exceeds limit (2013)", None),
        ("Please reduce the length of the messages or completion.", None),
        ("maximum context length is 8000 tokens. Your prompt contains at least 8001 input tokens", None),
    ],
)
def test_the_overflow_errors_of_compatible_servers_are_read(wording, share):
    assert (is_overflow(ValueError(wording)), share_that_fits(ValueError(wording))) == (True, share)


@pytest.mark.parametrize(
    "wording",
    ["Range of input length should be [1, 8000]", "prompt too long; exceeded max context length by 2000 tokens"],
)
def test_an_overflow_with_one_figure_is_read_beside_mosaics_own_count(wording):
    assert (is_overflow(ValueError(wording)), share_that_fits(ValueError(wording), 10_000)) == (True, 0.8)


@pytest.mark.parametrize(("model", "megabytes", "sent"), [("gpt-5.4", [26, 26], 1), ("gemini-3-pro", [26, 26], 2)])
def test_files_keep_to_the_providers_sizes(model, megabytes, sent):
    context = ContextManager()
    for size in megabytes:
        pdf = {"type": "file", "base64": "JVBER" + "A" * (size * 1_333_334), "mime_type": "application/pdf"}
        context.add_messages([Message("user", ["Read", pdf]), Message("assistant", "Read.")])
    prompt = context.compile(limit=100_000, model=model, question="And?")
    assert sum(block["type"] == "file" for message in prompt.messages for block in message.blocks) == sent


@pytest.mark.parametrize(("model", "reported"), [("deepseek-v4-flash", 90), ("gpt-5.6-pro", 1549)])
def test_a_hidden_prompt_is_counted(model, reported):
    prompt = ContextManager().compile(limit=9000, model=model, question="What is the capital of France, please?")
    assert reported <= prompt.tokens <= reported * 1.1


@pytest.mark.parametrize(
    ("deployment", "model"), [("eu-gpt-4-1-mini", "gpt-4.1-mini"), ("gpt-5-6", "gpt-5.6"), ("prod-o3-mini", "o3")]
)
def test_a_deployments_name_is_read_with_a_dash_for_a_dot(deployment, model):
    assert profile_for(deployment) is profile_for(model)


def test_an_ollama_summarizer_gets_a_window_and_text_that_it_can_encode(provider):
    context = ContextManager()
    context.add_messages([Message("user", "\ud83d"), *talk(300)])
    context.prepare(limit=16_000, question="And?", summarizer=LANGCHAIN["ollama"](provider))
    assert (provider.refusals, max(request.tokens for request in provider.requests) > 4096) == ([], True)
