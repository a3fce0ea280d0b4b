import base64
import json

import pytest

from mosaic import ContextManager
from mosaic.counting.meter import meter_for
from mosaic.values.messages import Message, ToolCall
from tests.counting.samples import image, pdf, sound

WORDS = "one two three four five " * 40


def cost(block, model=None):
    meter = meter_for(model, None)
    return meter.message(Message("user", [block])) - meter.message(Message("user"))


def test_a_text_message_costs_its_framing_and_text():
    meter = meter_for(None, None)
    assert meter.overhead(None, None, False) == 3
    assert meter.message(Message("user", "hello world")) == meter.message(Message("user", ["hello world"])) == 6
    assert meter.message(Message("user", "hello world", name="ann")) == 8


def test_what_is_not_sent_is_not_counted():
    unsent = {"tags": {"a": WORDS}, "metadata": {"a": WORDS}, "native": {"a": WORDS}}
    message = Message("assistant", "hello", fields={"refusal": None, "annotations": []}, **unsent)
    assert meter_for(None, None).message(message) == 5
    assert not meter_for(None, None).estimates([message])


def test_a_call_counts_once_with_its_arguments():
    meter, call = meter_for(None, None), ToolCall("1", "search", json.dumps({"q": WORDS}))
    block = {"type": "tool_use", "id": "1", "name": "search", "input": {"q": WORDS}}
    plain = meter.message(Message("assistant", tool_calls=[call]))
    assert plain == 4 + 5 + 2 + meter.text(call.arguments)
    assert meter.message(Message("assistant", [block], tool_calls=[call])) == plain
    assert meter.message(Message("assistant", [block])) >= plain
    assert meter.message(Message("assistant", tool_calls=[call, call])) == 2 * plain - 4 + 20


@pytest.mark.parametrize(
    "message",
    [
        Message("assistant", [{"type": "thinking", "thinking": WORDS, "signature": "abc"}]),
        Message("assistant", [{"type": "reasoning", "summary": [{"text": WORDS}]}]),
        Message("assistant", [{"type": "reasoning", "content": [{"type": "reasoning_text", "text": WORDS}]}]),
        Message("assistant", [{"type": "reasoning", "encrypted_content": "x" * 800}]),
        Message("assistant", [{"type": "redacted_thinking", "data": "x" * 800}]),
        Message("assistant", fields={"reasoning_content": WORDS}),
        Message("assistant", [{"type": "hologram", "frames": [{"caption": WORDS}]}]),
    ],
)
def test_reasoning_and_unknown_blocks_are_counted_as_an_estimate(message):
    assert 200 < meter_for("gpt-4o", None).message(message) < 260
    assert meter_for("gpt-4o", None).estimates([Message("user", "hi"), message])


def test_gemini_3_pays_for_thought_signatures_seen_or_not():
    def call(model, **fields):
        return meter_for(model, None).message(Message("assistant", tool_calls=[ToolCall("1", "f", "{}", fields)]))

    signed = {"extra_content": {"google": {"thought_signature": "x" * 5000}}}
    assert call("gemini-2.5-pro", **signed) == call("gemini-2.5-pro")
    assert call("gemini-3-pro", **signed) == call("gemini-2.5-pro") + 1100
    assert call("gemini-3-pro") == call("gemini-2.5-pro") + 250


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_images_cost_by_size(kind):
    assert [cost(image(*size, kind)) for size in ((32, 32), (2048, 2048), (1024, 2048))] == [255, 765, 1105]


@pytest.mark.parametrize(
    ("model", "small", "large"),
    [
        ("gpt-4o-mini", 8500, 25_501),
        ("gpt-4.1-mini", 6, 6640),
        ("gpt-4.1-nano", 7, 10_081),
        ("o4-mini", 6, 7050),
        ("gpt-5-nano", 6, 3754),
        ("gpt-5.2", 6, 4920),
        ("gpt-5.4-mini", 6, 3004),
        ("gpt-5.6", 6, 4920),
        ("nova-pro", 2600, 2600),
        ("pixtral-12b", 68, 4160),
        ("claude-sonnet-4-5", 8, 1572),
        ("claude-opus-4-7", 8, 4788),
        ("gemini-2.5-pro", 258, 2580),
        ("gemini-3-pro", 1120, 1120),
    ],
)
def test_each_family_has_its_image_rule(model, small, large):
    assert (cost(image(32, 32), model), cost(image(2048, 2048), model)) == (small, large)


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-4.1-mini", (4096, 1024), None, 64 * 16 * 1.62),
        ("gpt-5.4", (2048, 2048), "low", 64 * 64 * 1.2),
        ("gpt-5.4", (2048, 2048), "high", 2500 * 1.2),
        ("gpt-5.5", (2048, 2048), "low", 16 * 16 * 1.2),
        ("gpt-5.6", (4096, 4096), "high", 2500 * 1.2),
        ("gpt-5.6", (4096, 4096), "auto", 128 * 128 * 1.2),
        ("gemini-2.0-flash", (960, 540), None, 7 * 258),
        ("gemini-2.0-flash", (1000, 100), None, 33 * 258),
    ],
)
def test_size_and_detail_count_as_each_providers_guide_says(model, size, detail, tokens):
    block = image(*size)
    block["image_url"] |= {"detail": detail} if detail else {}
    assert 0 <= cost(block, model) - tokens <= 5


def test_low_detail_costs_the_base():
    assert cost(image(2048, 2048, detail="low")) == 85


def test_an_image_of_unknown_size_costs_the_most_and_is_not_opened(tmp_path):
    path = tmp_path / "small.png"
    path.write_bytes(base64.b64decode(image(32, 32)["image_url"]["url"].partition(",")[2]))
    for url in ("http://127.0.0.1/small.png", str(path), path.as_uri(), "data:image/png;base64,é!", ""):
        assert cost({"type": "image_url", "image_url": {"url": url}}) == 1445


def test_media_inside_an_unknown_block_is_not_counted_as_text():
    assert 765 < cost({"type": "tool_result", "content": [image(2048, 2048)]}) < 800


def test_sound_costs_by_duration_and_a_pdf_by_pages():
    assert (cost(sound(1)), cost(sound(10))) == (32, 320)
    assert cost(pdf(5)) - cost(pdf(1)) == 4 * 1500


def test_a_text_file_costs_its_text():
    inline = {"type": "file", "base64": base64.b64encode(WORDS.encode()).decode(), "mime_type": "text/csv"}
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": WORDS}}
    assert cost(inline) == cost(document) == 10 + meter_for(None, None).text(WORDS)


@pytest.mark.parametrize(("kind", "default"), [("audio", 2000), ("video", 10_000), ("file", 3010)])
@pytest.mark.parametrize("data", [b"", b"\x01" * 100_000, b"%PDF-1.7 %%EOF", b"RIFF\0\0\0\0WAVEfmt "], ids=range(4))
def test_media_that_cannot_be_read_costs_its_default(kind, default, data):
    assert cost({"type": kind, "base64": base64.b64encode(data).decode()}) == default


def test_compile_counts_images_by_size():
    small, large = (ContextManager().compile(limit=5000, question=[image(side, side)]) for side in (32, 2048))
    assert large.tokens - small.tokens == 510
    assert large.report.is_estimate
