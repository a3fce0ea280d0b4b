"""Replay a real coding chat, and measure how often a request holds the text that the next edit quotes."""

import json
import lzma
from bisect import bisect_left
from itertools import accumulate
from statistics import mean

from benchmarks import checker, replay
from benchmarks.cache import repeated_tokens
from benchmarks.common import data_parser, print_table

LIMITS = (8000, 12_000, 16_000, 24_000, 32_000, 48_000, 64_000, 96_000, 128_000)
TITLES = ("Edit text kept", "Kept, with the question", "Faulty", "Cacheable", "Limit used", "Half empty")


def texts_of(messages):
    """The text of each message, and each string among its calls' arguments."""
    for message in messages:
        yield checker.text_of(message)
        for arguments in arguments_of(message):
            yield from (value for value in arguments.values() if isinstance(value, str))


def arguments_of(message):
    return [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]


def quoted_texts(messages, size):
    """The texts that the edits of the message after the first `size` quote from those."""
    quotes = [arguments["oldText"] for arguments in arguments_of(messages[size]) if arguments.get("oldText")]
    return [quote for quote in quotes if any(quote in text for text in texts_of(messages[:size]))]


def plain_trimming(messages, limit):
    """The newest messages that fit, from the first that is not a result."""
    totals = [0, *accumulate(map(checker.message_tokens, messages))]
    for size in replay.model_calls(messages):
        start = bisect_left(totals, totals[size] + checker.request_tokens([]) - limit)
        while start < size and messages[start]["role"] == "tool":
            start += 1
        yield messages[start:size]


def judge(contender, messages, limit):
    """The figures of `TITLES`. The first two are of the edits, and the others of the requests over the limit.

    A faulty request still scores, since the chat has calls without results, which trimming does not mend.
    """
    kept, kept_with_question, faulty, sizes = [], [], [], []
    cached = 0
    before = []
    for size, request in zip(replay.model_calls(messages), contender(messages, limit), strict=True):
        request = request or []
        question = next(m["content"] for m in reversed(messages[:size]) if m["role"] == "user")
        is_faulty = not request or bool(checker.faults(request, limit, "", question))
        for quote in quoted_texts(messages, size):
            kept.append(any(quote in text for text in texts_of(request)))
            kept_with_question.append(kept[-1] and any(question in text for text in texts_of(request)))
        if checker.request_tokens(messages[:size]) > limit:
            faulty.append(is_faulty)
            sizes.append(checker.request_tokens(request))
            cached += repeated_tokens(before, request)
        before = request
    of_edits = [mean(kept), mean(kept_with_question)]
    if not sizes:
        return [*of_edits, 0, 0, 0, 0]
    return [*of_edits, mean(faulty), cached / sum(sizes), mean(sizes) / limit, mean(n < limit / 2 for n in sizes)]


def load(data):
    with lzma.open(data / "coding-session.jsonl.xz", "rt", encoding="utf-8") as lines:
        return json.loads(next(lines))["messages"]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--limits", type=int, nargs="+", default=LIMITS)
    arguments = parser.parse_args()
    messages = load(arguments.data)
    contenders = {"Mosaic": replay.mosaic, "Plain trimming": plain_trimming}
    for name, contender in contenders.items():
        by_limit = [judge(contender, messages, limit) for limit in arguments.limits]
        rows = [[title, *(f"{shares[n]:.3f}" for shares in by_limit)] for n, title in enumerate(TITLES)]
        print_table([name, *arguments.limits], rows)


if __name__ == "__main__":
    main()
