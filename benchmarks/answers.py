"""LongMemEval's answer accuracy with your own model: with Mosaic, with trimming, and with the whole chat.

Each question makes two paid calls for each row. The whole chat is about 120,000 tokens a question.
"""

import argparse
import json
import lzma
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

from langchain.chat_models import init_chat_model

from benchmarks import checker
from benchmarks.common import print_table, trimmed
from mosaic import ContextManager, Message, from_openai
from mosaic.lab.answers import Examiner
from mosaic.lab.shares import Share, with_interval
from mosaic.loading.dates import time_of

SYSTEM = "Answer the user's question from your earlier conversations with them. If those do not tell, say so."
WHOLE = ("The whole chat", "")


def read_questions(path):
    """The questions of `user-histories.jsonl.xz`, or of LongMemEval's own JSON file in the same form."""
    if path.suffix == ".xz":
        with lzma.open(path, "rt", encoding="utf-8") as lines:
            return list(map(json.loads, lines))
    rows = json.loads(path.read_text(encoding="utf-8"))
    for row in rows:
        sessions = zip(row["haystack_dates"], row["haystack_sessions"], strict=True)
        row["chats"] = [{"date": date, "messages": messages} for date, messages in sessions]
        row["asked_at"] = row["question_date"]
    return rows


def requests_for(row, limits):
    """The question's request, by method and limit. The peers get dates in the text, as Mosaic's requests have."""
    context = ContextManager()
    whole = [{"role": "system", "content": SYSTEM}]
    for chat in sorted(row["chats"], key=lambda chat: time_of(chat["date"])):
        day = time_of(chat["date"])
        context.add_messages([Message(m["role"], m["content"], timestamp=day) for m in chat["messages"]])
        whole += [dated(m["role"], m["content"], day) for m in chat["messages"]]
    asked_at = time_of(row["asked_at"])
    whole.append(dated("user", row["question"], asked_at))
    question = Message("user", row["question"], timestamp=asked_at)

    requests = {}
    for limit in limits:
        requests["Mosaic", limit] = context.compile(limit=limit, system=SYSTEM, question=question).to_openai()
        requests["`trim_messages`", limit] = trimmed(whole, limit, start_on="human")
    return requests | {WHOLE: whole}


def dated(role, content, time):
    return {"role": role, "content": f"[{time:%a %Y-%m-%d}] {content}" if role == "user" else content}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="longmemeval_s.json, or user-histories.jsonl.xz")
    parser.add_argument("--model", required=True, help="as init_chat_model takes it, such as openai:gpt-4o-mini")
    parser.add_argument("--judge", help="the model that grades the answers; by default, the same one")
    parser.add_argument("--limits", type=int, nargs="+", default=[4000, 16000])
    parser.add_argument("--questions", type=int, help="ask only this many, drawn at random")
    parser.add_argument("--no-whole-chat", action="store_true", help="for a model whose window is too small")
    parser.add_argument("--workers", type=int, default=4, help="calls at a time")
    arguments = parser.parse_args(argv)
    examiner = Examiner(init_chat_model(arguments.model), init_chat_model(arguments.judge or arguments.model))
    rows = read_questions(arguments.file)
    random.Random(0).shuffle(rows)

    def examine(row):
        """By method and limit, whether the answer was right, and the request's tokens."""
        results = {}
        for setting, request in requests_for(row, arguments.limits).items():
            if setting != WHOLE or not arguments.no_whole_chat:
                answer = examiner.answerer.reply_to(from_openai(request))
                score = examiner.score(row["question"], str(row["answer"]), answer)
                results[setting] = score, checker.request_tokens(request)
        return results

    by_setting = defaultdict(list)
    with ThreadPoolExecutor(arguments.workers) as pool:
        for results in pool.map(examine, rows[: arguments.questions]):
            for setting, result in results.items():
                by_setting[setting].append(result)
    table = []
    for setting, results in by_setting.items():
        scores, tokens = zip(*results, strict=True)
        correct = with_interval(Share.of(scores).columns("correct"), "correct")
        table.append([*setting, correct, f"{mean(tokens):,.0f}"])
    print_table([f"{len(scores)} questions", "Limit", "Correct, with its 95% interval", "Tokens"], table)


if __name__ == "__main__":
    main()
