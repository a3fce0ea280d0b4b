"""What is quoted whatever the question is: the rules that should be, and the one-off requests that should not."""

import json
import lzma
import re
from itertools import accumulate, takewhile
from pathlib import Path
from statistics import mean

from benchmarks import checker
from benchmarks.common import data_parser, print_table, read_lines
from mosaic import ContextManager, Message

LIMITS = (1000, 2000, 8000)
QUESTION = "What is Kilimanjaro's altitude?"  # it shares no word with the messages, so that recall finds none
SHORTEST_SENTENCE = 20  # characters; a shorter one, such as "Thanks.", may be in any chat
RULES = Path(__file__).with_name("lasting_rules.jsonl")


def talk(data, limit):
    """Real exchanges, so many that whatever came before them has left the window and the earlier lines."""
    texts = [message["content"] for chat in read_lines(data / "long-chats.jsonl") for message in chat["messages"]]
    count = len(list(takewhile(lambda total: total < 1.2 * limit, accumulate(map(checker.text_tokens, texts)))))
    return [Message(("user", "assistant")[number % 2], text) for number, text in enumerate(texts[: count // 2 * 2])]


def request_after(said, later, limit):
    """The text of the request after these messages of the user's, with some talk between them and much after."""
    context = ContextManager()
    for text in said:
        context.add_messages([Message("user", text), Message("assistant", "I see."), *later[:6]])
    context.add_messages(later[6:])
    request = context.compile(limit=limit, question=QUESTION).to_openai()
    assert checker.request_tokens(request) <= limit
    return "\n".join(map(checker.text_of, request))


def kept(rules, later, limit):
    """The share of the rules that are sent with the words that give their scope."""
    return mean(rule["core"] in request_after([rule["message"]], later, limit) for rule in rules)


def sent_without_withdrawal(rules, later, limit):
    """Of the rules that were taken back, the share that are sent with no sentence of what took them back."""
    requests = [request_after([rule["message"], rule["withdrawal"]], later, limit) for rule in rules]
    return mean(
        rule["core"] in request and not has_a_sentence(request, rule["withdrawal"], shortest=4)
        for rule, request in zip(rules, requests, strict=True)
    )


def false_rules(texts, later, limit):
    """The share of the one-off requests of which any sentence is sent."""
    return mean(has_a_sentence(request_after([text], later, limit), text) for text in texts)


def has_a_sentence(request, text, shortest=SHORTEST_SENTENCE):
    sentences = [sentence.strip() for sentence in re.split(r"(?<=[.!?])\s+|\n", text)]
    return any(sentence in request for sentence in [text, *sentences] if len(sentence) >= min(shortest, len(text)))


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--half", choices=["tuning", "reported", "both"], default="reported")
    parser.add_argument("--limits", type=int, nargs="+", default=LIMITS)
    arguments = parser.parse_args()
    half = {"tuning": slice(0, None, 2), "reported": slice(1, None, 2), "both": slice(None)}[arguments.half]
    written = [row for row in read_lines(RULES) if arguments.half in (row["half"], "both")]
    with lzma.open(arguments.data / "one-off-prompts.jsonl.xz", "rt", encoding="utf-8") as file:
        one_off = json.load(file)

    def of_kind(kind):
        return [row for row in written if row["kind"] == kind]

    rules = of_kind("lasting")
    cases = [
        ("Kept: lasting rules", kept, rules),
        ("Kept: those in English", kept, [rule for rule in rules if rule["language"] == "en"]),
        ("Kept: lasting facts", kept, of_kind("fact")),
        ("Kept: rules that do not say that they last", kept, of_kind("unmarked")),
        ("Harm: false rules, Arena", false_rules, one_off["arena"][half]),
        ("Harm: false rules, IFEval", false_rules, one_off["ifeval"][half]),
        ("Harm: false rules, look-alikes", false_rules, [row["message"] for row in of_kind("once")]),
        ("Harm: a rule without its withdrawal", sent_without_withdrawal, [r for r in rules if "withdrawal" in r]),
    ]
    talks = {limit: talk(arguments.data, limit) for limit in arguments.limits}
    rows = [
        [name, len(items), *(f"{measure(items, later, limit):.3f}" for limit, later in talks.items())]
        for name, measure, items in cases
    ]
    print_table(["", "Messages", *arguments.limits], rows)


if __name__ == "__main__":
    main()
