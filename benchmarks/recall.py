"""What reaches the prompt of a question about a long chat, and what an ordinary turn of that chat is billed."""

import json
import lzma
from datetime import datetime
from itertools import pairwise
from statistics import mean
from typing import NamedTuple

import numpy as np

from benchmarks import checker, minilm
from benchmarks.cache import repeated_tokens
from benchmarks.common import data_parser, print_table, read_lines, trimmed
from mosaic import ContextManager, Message

LIMITS = (1000, 1500, 2000, 3000, 4000, 6000, 8000, 12_000, 16_000, 32_000, 64_000, 128_000)
BILLED_LIMITS = (4000, 8000, 16_000, 32_000)
BILLED_CHATS = 8
SHORTEST_CACHED = 1024


class Question(NamedTuple):
    asked: Message
    evidence: list
    is_update: bool = False


class Chat(NamedTuple):
    messages: list
    questions: list


def long_chats(data):
    for chat in read_lines(data / "long-chats.jsonl"):
        texts = {message["id"]: message["content"] for message in chat["messages"]}
        messages = [
            Message(m["role"], m["content"], timestamp=datetime.strptime(m["date"], "%I:%M %p on %d %B, %Y"))
            for m in chat["messages"]
        ]
        questions = [
            Question(Message("user", q["question"]), [texts[e] for e in q["evidence"]]) for q in chat["questions"]
        ]
        yield Chat(messages, questions)


def user_histories(data):
    with lzma.open(data / "user-histories.jsonl.xz", "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            dated = [(datetime.fromisoformat(chat["date"]), m) for chat in row["chats"] for m in chat["messages"]]
            asked = Message("user", row["question"], timestamp=datetime.fromisoformat(row["asked_at"]))
            evidence = [m["content"] for _, m in dated if m.get("evidence")]
            messages = [Message(m["role"], m["content"], timestamp=day) for day, m in dated]
            yield Chat(messages, [Question(asked, evidence, row["kind"] == "knowledge-update" and len(evidence) > 1)])


def half_of(chats, half):
    """The even questions chose the tuning constants, and the odd ones are reported."""
    wanted, number = {"tuning": (0,), "reported": (1,), "both": (0, 1)}[half], -1
    chosen = [
        chat._replace(questions=[q for q in chat.questions if (number := number + 1) % 2 in wanted]) for chat in chats
    ]
    return [chat for chat in chosen if chat.questions]


def mosaic(messages, **options):
    context = ContextManager()
    context.add_messages(messages)

    def ask(question, limit):
        context.prepare(limit=limit, question=question, **options)
        return context.compile(limit=limit, question=question, **options).to_openai()

    return ask


def plain(message):
    return {"role": message.role, "content": message.content}


def window(messages):
    return lambda question, limit: trimmed(
        list(map(plain, [*messages[-limit // 12 :], question])), limit, start_on="human"
    )


def top_k(messages):
    """The latest exchange, and as many of the closest messages as fit."""
    vectors = np.array(minilm.embed([message.content for message in messages[:-2]]))

    def ask(question, limit):
        request = [plain(message) for message in (*messages[-2:], question)]
        room = limit - checker.request_tokens(request)
        for index in np.argsort(-vectors @ minilm.embed([question.content])[0]):
            if (tokens := checker.message_tokens(plain(messages[index]))) <= room:
                request, room = [plain(messages[index]), *request], room - tokens
        return request

    return ask


def remembered(contender, chats, limits):
    """By limit: the share of the evidence in the request, and how often a changed fact's old statement is alone."""
    shares, stale = ({limit: [] for limit in limits} for _ in range(2))
    for chat in chats:
        ask = contender(chat.messages)
        for question, limit in ((question, limit) for question in chat.questions for limit in limits):
            request = ask(question.asked, limit)
            sent = "\n".join(map(checker.text_of, request))
            counts = checker.request_tokens(request) <= limit and chat.messages[-1].content[:40] in sent
            found = [text in sent for text in question.evidence]
            shares[limit].append(mean(found) if counts else 0)
            stale[limit] += [any(found[:-1]) and not found[-1]] if question.is_update else []
    return [mean(shares[limit]) for limit in limits], [mean(stale[limit] or [0]) for limit in limits]


def mosaic_turns(messages, limit, **options):
    context = ContextManager()
    for message in messages:
        context.add_messages([message])
        if message.role == "user":
            yield context.compile(limit=limit, **options).to_openai()


def window_turns(messages, limit):
    request = []
    for message in messages:
        request = [*request, plain(message)]
        if message.role == "user":
            yield (request := trimmed(request, limit, start_on="human"))


def billed(turns, chats, limit):
    """The mean bill of a turn from the first cut on, as a share of the limit. A cached token costs a tenth."""
    bills = []
    for chat in chats:
        sizes = np.cumsum([checker.message_tokens(plain(message)) for message in chat.messages])
        is_cut = [size > limit for size, message in zip(sizes, chat.messages, strict=True) if message.role == "user"]
        for (before, request), counts in zip(pairwise(turns(chat.messages, limit)), is_cut[1:], strict=True):
            cached = repeated_tokens(before, request) if counts else 0
            bills += [checker.request_tokens(request) - 0.9 * cached * (cached >= SHORTEST_CACHED)] if counts else []
    return mean(bills) / limit


def joined(chats):
    """As one chat, since a single one of the short-message set is under 32,000 tokens."""
    return [Chat([message for chat in chats for message in chat.messages], [])]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--no-model", action="store_true", help="leave out whatever needs MiniLM")
    parser.add_argument("--half", choices=["tuning", "reported", "both"], default="reported")
    parser.add_argument("--limits", type=int, nargs="+", default=LIMITS, help="of the evidence tables")
    arguments = parser.parse_args()
    limits = arguments.limits
    contenders = {"Mosaic": mosaic, "`trim_messages`": window}
    if not arguments.no_model:
        contenders["Mosaic with MiniLM"] = lambda messages: mosaic(messages, embed=minilm.embed)
        contenders["Top-k search with MiniLM"] = top_k
    payers = {
        "Mosaic": mosaic_turns,
        "Mosaic, `recall=False`": lambda messages, limit: mosaic_turns(messages, limit, recall=False),
        "`trim_messages`": window_turns,
    }
    for read in (user_histories, long_chats):
        chats, title = half_of(read(arguments.data), arguments.half), read.__name__.replace("_", "-")
        results = {name: remembered(contender, chats, limits) for name, contender in contenders.items()}
        rows = [[name, *(f"{share:.3f}" for share in shares)] for name, (shares, _) in results.items()]
        print_table([f"Evidence: {title}, {sum(len(chat.questions) for chat in chats)} questions", *limits], rows)
        if changed := sum(question.is_update for chat in chats for question in chat.questions):
            rows = [[name, *(f"{share:.0%}" for share in stale)] for name, (_, stale) in results.items()]
            print_table([f"Stale alone: {changed} questions", *limits], rows)
        replayed = chats[:BILLED_CHATS] if read is user_histories else joined(chats)
        rows = [[name, *(f"{billed(turns, replayed, n):.0%}" for n in BILLED_LIMITS)] for name, turns in payers.items()]
        print_table([f"Billed: {title}", *BILLED_LIMITS], rows)


if __name__ == "__main__":
    main()
