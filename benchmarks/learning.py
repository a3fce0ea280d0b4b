"""`learn` on users whose facts change, with any model: each request is written to a file, and its reply read from one.

Run it, answer the newest request of each user in a file of the same name with the ending `.reply`, and run it again.
Once every request has its reply, it prints each user's notes and the tokens that the model read and wrote.
"""

import json
import lzma
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.common import data_parser, print_table
from mosaic import Message, Store
from mosaic.counting.meter import meter_for


class UnansweredError(Exception):
    """A request has no reply yet."""


class ModelOfFiles:
    def __init__(self, folder, user):
        self.folder = folder
        self.user = user
        self.requests = []
        self.replies = []

    def __call__(self, request):
        self.requests.append(request)
        path = self.folder / f"{self.user}-{len(self.requests)}.request"
        path.write_text(request, encoding="utf-8")
        if not path.with_suffix(".reply").exists():
            raise UnansweredError(path)
        self.replies.append(path.with_suffix(".reply").read_text(encoding="utf-8"))
        return self.replies[-1]


def stored(row):
    """A store with the user's chats. The data has only days, so the chats of a day are a minute apart."""
    store = Store()
    for number, chat in enumerate(row["chats"]):
        sent = datetime.fromisoformat(chat["date"]) + timedelta(minutes=number)
        with store.turn(str(number), user="ana") as context:
            context.add_messages([Message(m["role"], m["content"], timestamp=sent) for m in chat["messages"]])
    return store


def main():
    parser = data_parser(__doc__)
    parser.add_argument("folder", type=Path, help="for the requests and replies")
    parser.add_argument("--users", type=int, default=3)
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    with lzma.open(arguments.data / "changing-facts.jsonl.xz", "rt") as lines:
        rows = list(map(json.loads, lines))[: arguments.users]

    count = meter_for(None, None).text
    table = []
    for user, row in enumerate(rows):
        model = ModelOfFiles(arguments.folder, user)
        memories = stored(row).memories("ana")
        try:
            learned = memories.learn(model)
        except UnansweredError as error:
            print(f"Answer {error}")
            continue
        notes = memories.list()
        print(*[f"user {user}, chat {note.source.chat}: {note.text}" for note in notes], sep="\n")
        said = sum(count(m["content"]) for chat in row["chats"] for m in chat["messages"])
        tokens = [said, sum(map(count, model.requests)), sum(map(count, model.replies))]
        table.append([user, learned.messages, len(model.requests), *tokens, len(notes)])
    if table:
        print_table(["User", "Messages", "Requests", "Tokens of the chats", "Read", "Written", "Notes"], table)


if __name__ == "__main__":
    main()
