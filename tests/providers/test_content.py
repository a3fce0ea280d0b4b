"""Media, tools' data and the parts of a reply that point at others, as they reach each provider."""

import json
import re
from itertools import pairwise

import pytest
from llama_index.core.llms import ChatMessage, DocumentBlock, TextBlock

from langchain_mosaic import with_memory
from llama_index_mosaic import MosaicChatEngine
from mosaic import Message, ToolCall
from tests.compiler.chats import chat, reply, user, words
from tests.langchain_adapter.fakes import Model
from tests.providers.clients import LANGCHAIN, LLAMA_INDEX, picture

JPEG = picture(kind="jpeg")["image_url"]["url"]
CSV = {"type": "file", "base64": "c2VhbCw0MTc=", "mime_type": "text/csv", "filename": "parts.v2.csv"}


def text(content, **more):
    return {"type": "text", "text": content, **more}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def look(page: int) -> str:
    """Read a page."""


def body_after(provider, api, *messages):
    with_memory(LANGCHAIN[api](provider).bind_tools([look]), chat(*messages), limit=30_000).invoke("And?")
    assert provider.refusals == []
    return json.dumps(provider.requests[-1].body)


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
@pytest.mark.parametrize("label", ["image/png", "image/jpg"])
def test_an_image_is_sent_as_the_type_that_it_is(provider, api, label):
    body = body_after(provider, api, user([image(JPEG.replace("image/jpeg", label))]), reply("Seen."))
    assert re.findall(r'"(?:format|media_type)": "(?:image/)?(\w+)"', body) == ["jpeg"]


@pytest.mark.parametrize("api", LANGCHAIN)
def test_an_image_url_that_is_a_bare_string_is_sent(provider, api):
    body_after(provider, api, user([{"type": "image_url", "image_url": JPEG}]), reply("Seen."))
    assert any(turn.images for turn in provider.requests[-1].turns)


@pytest.mark.parametrize(
    ("api", "block"),
    [
        ("openai", {"type": "file", "url": "https://files.invalid/a.pdf", "mime_type": "application/pdf"}),
        ("openai", {"type": "image", "file_id": "file-abc"}),
        ("bedrock", {"type": "image", "url": "gs://bucket/a.png", "mime_type": "image/png"}),
        ("anthropic", image("data:image/png;base64,")),
    ],
)
def test_an_attachment_that_a_client_cannot_send_does_not_block_the_chat(provider, api, block):
    assert "[Attachment omitted.]" in body_after(provider, api, user([text("Look"), block]), reply("Seen."))


@pytest.mark.parametrize("api", ["openai", "anthropic", "mistral", "ollama"])
def test_a_text_file_is_sent_as_text_where_the_api_takes_no_such_file(provider, api):
    assert "seal,417" in body_after(provider, api, user([text("Look"), CSV]), reply("Seen."))


def test_bedrock_gets_a_file_of_another_type_as_its_text_or_not_at_all(provider):
    files = [CSV | {"mime_type": name} for name in ("application/json", "application/zip")]
    body = body_after(provider, "bedrock", user([text("Look"), *files]), reply("Seen."))
    assert (body.count("seal,417"), body.count("[Attachment omitted.]")) == (1, 1)


@pytest.mark.parametrize("api", LANGCHAIN)
def test_an_image_that_is_given_as_a_file_is_sent_as_an_image(provider, api):
    block = {"type": "file", "base64": JPEG.partition(",")[2], "mime_type": "image/jpeg", "filename": "a.jpg"}
    body_after(provider, api, user([text("Look"), block]), reply("Seen."))
    assert any(turn.images for turn in provider.requests[-1].turns)


@pytest.mark.parametrize("api", LANGCHAIN)
@pytest.mark.parametrize(
    "data",
    [
        {"type": "file", "name": "seal"},
        {"type": "file", "name": "a.txt", "data": "seal 417"},
        {"type": "document", "title": "Manual", "text": "seal 417"},
        {"type": "document", "source": "manual.pdf", "content": "seal 417"},
        {"type": "order", "part": "seal", "note": {"text": "Hi"}},
    ],
)
def test_a_tools_data_that_looks_like_blocks_reaches_the_model(provider, api, data):
    steps = [
        Message("assistant", tool_calls=[ToolCall("c1", "look", "{}")]),
        Message("tool", [data], tool_call_id="c1"),
    ]
    assert "seal" in body_after(provider, api, user("Look"), *steps, reply("Seen."))


def test_documents_on_bedrock_have_legal_names_of_their_own_and_no_cache_point_after_them(provider):
    names, answer = [], provider.answer

    def without_documents(api, body):  # which the stand-in does not read
        for content in (message["content"] for message in body["messages"]):
            assert not any("document" in a and "cachePoint" in b for a, b in pairwise(content))
            names.extend(block["document"]["name"] for block in content if "document" in block)
            content[:] = [block for block in content if "document" not in block]
        return answer(api, body)

    provider.answer = without_documents
    body_after(provider, "bedrock", user([text("Look"), CSV]), reply("Seen."), user([text("Again"), CSV, CSV]))
    asked = ChatMessage(blocks=[TextBlock(text="Look"), DocumentBlock(data=b"%PDF-1", document_mimetype="text/csv")])
    history = [asked, ChatMessage("Seen.", role="assistant")] * 2
    MosaicChatEngine(llm=LLAMA_INDEX["bedrock"](provider), limit=30_000, chat_history=history).chat("And?")
    assert len(set(names)) == 5
    assert all(re.fullmatch(r"[a-z0-9()]+( [a-z0-9()]+)*", name) for name in names)


class BadRequestError(Exception):
    pass


@pytest.mark.parametrize(("broken", "sent"), [("data:image/png;base64,PGh0bWw+", 2), (JPEG[:60], 1)])
def test_an_older_broken_image_is_left_out_once_the_provider_has_refused_it(broken, sent):
    model = Model(script=[BadRequestError("Could not process image")])
    chain = with_memory(model, chat(user([image(JPEG), image(broken)]), reply("Seen.")), limit=30_000)
    chain.invoke([text("And this?"), picture()])
    assert [str(request).count("base64") for request in model.requests] == [3, sent]


@pytest.mark.parametrize(
    ("error", "asked"),
    [(BadRequestError("Could not process image"), [image(JPEG[:60])]), (ValueError("invalid document"), "And?")],
    ids=["the question's own", "no refusal"],
)
def test_another_error_about_an_attachment_reaches_the_caller(error, asked):
    earlier = [user([image(JPEG)]), reply("Seen.")] if asked == "And?" else []
    with pytest.raises(type(error)):
        with_memory(Model(script=[error]), chat(*earlier), limit=30_000).invoke(asked)


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"title": words(3000)}]}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": words(3000)}}


@pytest.mark.parametrize(
    "exchange",
    [
        [user("Weather?"), reply([SEARCH, FOUND, text("Sunny", citations=[{"encrypted_index": "i"}])])],
        [user([DOCUMENT, text("Weather?")]), reply([text("Sunny", citations=[{"document_index": 0}])])],
    ],
    ids=["search", "document"],
)
@pytest.mark.parametrize(("limit", "has_source"), [(2000, False), (30_000, True)])
def test_a_citation_is_sent_only_with_its_source(exchange, limit, has_source):
    answer = chat(*exchange).compile(limit=limit, model="claude-opus-4-7", question="And?").messages[-2]
    assert ("Sunny" in answer.content, "citations" in str(answer.blocks)) == (True, has_source)


def test_a_search_that_was_paused_is_not_sent_once_its_turn_is_over():
    context = chat(user("Weather?"), reply([text("Looking."), SEARCH]))
    assert "srvtoolu" not in str(
        context.compile(limit=9000, model="claude-opus-4-7", question="And?").messages[1].blocks
    )


def test_a_generated_image_costs_as_an_image_and_its_reasoning_goes_with_it():
    drawn = {"type": "image_generation_call", "id": "ig_1", "result": "ab1Z" * 250_000}
    context = chat(user("Draw"), reply([{"type": "reasoning", "id": "rs_1"}, drawn, text("Here", id="msg_1")]))
    kept, cut = (context.compile(limit=n, model="gpt-5.2", question="In blue").messages[-2] for n in (20_000, 900))
    assert [[block["id"] for block in m.blocks if "id" in block] for m in (kept, cut)] == [
        ["rs_1", "ig_1", "msg_1"],
        ["msg_1"],
    ]


def test_llamaindexs_stored_reasoning_is_not_sent_without_its_item(provider):
    engine = MosaicChatEngine(llm=LLAMA_INDEX["responses"](provider, store=True), limit=4000)
    engine.chat("One")
    engine.chat("Two")
    assert (provider.refusals, len(provider.requests)) == ([], 2)


def test_thinking_is_not_turned_on_for_a_deployment_that_has_it_off(provider):
    signed = reply([{"type": "thinking", "thinking": "Hm", "signature": "s"}, text("Hi")])
    llm = LANGCHAIN["anthropic"](provider, model="prod-chat", thinking=None)
    with_memory(llm, chat(user("Hi"), signed), limit=4000).invoke("And?")
    assert "thinking" not in provider.requests[-1].body
