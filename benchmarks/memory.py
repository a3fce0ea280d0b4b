"""Whether a user is remembered: preferences that a request should heed, and facts that have changed."""

import json
import lzma
import random
from datetime import datetime, timedelta
from itertools import islice, pairwise
from statistics import mean
from typing import NamedTuple

from benchmarks import checker, minilm
from benchmarks.cache import repeated_tokens
from benchmarks.common import data_parser, print_table
from benchmarks.recall import SHORTEST_CACHED
from mosaic import ContextManager, Message, Store

LIMITS = (1000, 2000, 4000, 8000, 16_000)
TOPICS = 10
BILLED_USERS = 4


class Question(NamedTuple):
    text: str
    evidence: list
    stale: list


class User(NamedTuple):
    chats: list
    questions: list


def rows_of(path):
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, filter(str.strip, lines))


def chats_of(row):
    """Each chat's messages. Chats of one day are a minute apart."""
    chats = []
    for number, chat in enumerate(row["chats"]):
        sent = datetime.fromisoformat(chat["date"]) + timedelta(minutes=number)
        chats.append([Message(m["role"], m["content"], timestamp=sent) for m in chat["messages"]])
    return chats


def preferences(data):
    """Users with ten preferences of different topics, each a chat of its own among their first three quarters."""
    rng = random.Random(1)
    stated = list(rows_of(data / "preferences.jsonl.xz"))
    by_topic = [[row for row in stated if row["topic"] == topic] for topic in range(TOPICS)]
    for own, history in zip(zip(*by_topic, strict=False), rows_of(data / "user-histories.jsonl.xz"), strict=False):
        chats = chats_of(history)
        for row in own:
            place = rng.randrange(1, len(chats) * 3 // 4)
            sent = chats[place - 1][0].timestamp
            said = [("user", row["preference"]), ("assistant", "Thank you for telling me.")]
            chats.insert(place, [Message(role, text, timestamp=sent) for role, text in said])
        yield User(chats, [Question(row["question"], [row["preference"]], []) for row in own])


def changing_facts(data):
    for row in rows_of(data / "changing-facts.jsonl.xz"):
        yield User(chats_of(row), [Question(q["question"], q["evidence"], q["stale"]) for q in row["questions"]])


def in_one_chat(chats):
    context = ContextManager()
    context.add_messages([message for chat in chats for message in chat])
    return context, {}


def across_chats(chats):
    return stored(chats).load("new", user="ana"), {"recall": "user"}


def stored(chats):
    store = Store()
    for number, chat in enumerate(chats):
        with store.turn(str(number), user="ana") as context:
            context.add_messages(chat)
    return store


def remembered(users, setting, limits, **options):
    """By limit: the share of the evidence that is sent, and how often an old statement is sent with no correction."""
    shares = {limit: [] for limit in limits}
    stale = {limit: [] for limit in limits}
    for user in users:
        context, recall = setting(user.chats)
        asked_at = user.chats[-1][-1].timestamp + timedelta(hours=1)
        for question, limit in ((question, limit) for question in user.questions for limit in limits):
            ask = {"limit": limit, "question": Message("user", question.text, timestamp=asked_at), **recall, **options}
            context.prepare(**ask)
            request = context.compile(**ask).to_openai()
            assert checker.request_tokens(request) <= limit
            sent = "\n".join(map(checker.text_of, request))
            if question.evidence:
                shares[limit].append(mean(text in sent for text in question.evidence))
            if question.stale:
                alone = (
                    fact["old"] in sent and not any(map(sent.__contains__, fact["corrections"]))
                    for fact in question.stale
                )
                stale[limit].append(any(alone))
    return [mean(shares[limit]) for limit in limits], [mean(stale[limit] or [0]) for limit in limits]


def billed_across_chats(users, limit, recall):
    """The mean tokens billed for a turn of each user's last five chats. A cached token costs a tenth."""
    bills = []
    for user in users:
        store = stored(user.chats[:-5])
        for number, chat in enumerate(user.chats[-5:]):
            requests = [[]]
            for message in chat:
                with store.turn(f"new {number}", user="ana") as context:
                    context.add_messages([message])
                    if message.role == "user":
                        requests.append(context.compile(limit=limit, recall=recall).to_openai())
            for before, request in pairwise(requests):
                cached = repeated_tokens(before, request)
                bills.append(checker.request_tokens(request) - (0.9 * cached if cached >= SHORTEST_CACHED else 0))
    return mean(bills)


def half_of(users, half):
    """Preferences are halved by user. There are only five users whose facts change, so those are halved by question."""
    wanted = {"tuning": slice(0, None, 2), "reported": slice(1, None, 2), "both": slice(None)}[half]
    if len(users) > TOPICS:
        return users[wanted]
    return [user._replace(questions=user.questions[wanted]) for user in users]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--no-model", action="store_true", help="leave out whatever needs MiniLM")
    parser.add_argument("--half", choices=["tuning", "reported", "both"], default="reported")
    parser.add_argument("--limits", type=int, nargs="+", default=LIMITS)
    arguments = parser.parse_args()
    limits = arguments.limits
    searches = {"": {}, ", `embed=False`": {"embed": False}}
    if not arguments.no_model:
        searches[", MiniLM"] = {"embed": minilm.embed}
    settings = {"One chat": in_one_chat, "Across chats": across_chats}
    for read in (preferences, changing_facts):
        users = half_of(list(read(arguments.data)), arguments.half)
        rows = []
        for (where, setting), (how, options) in ((s, o) for s in settings.items() for o in searches.items()):
            if read is preferences and "MiniLM" in how:
                continue
            shares, stale = remembered(users, setting, limits, **options)
            cells = [f"{share:.3f}" for share in shares]
            if read is changing_facts:
                cells = [f"{cell} / {alone:.2f}" for cell, alone in zip(cells, stale, strict=True)]
            rows.append([where + how, *cells])
        title = "Preferences kept" if read is preferences else "Evidence / stale alone"
        print_table([f"{title}, {sum(len(user.questions) for user in users)} questions", *limits], rows)
    users = [
        User(chats_of(row), []) for row in islice(rows_of(arguments.data / "user-histories.jsonl.xz"), BILLED_USERS)
    ]
    rows = [
        [f"`recall={recall!r}`", *(f"{billed_across_chats(users, n, recall):,.0f}" for n in limits)]
        for recall in (True, "user")
    ]
    print_table(["Tokens billed for a turn", *limits], rows)


if __name__ == "__main__":
    main()
