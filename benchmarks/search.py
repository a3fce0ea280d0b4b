"""Why recall has its own index: a turn's indexing and search in it, in SQLite's FTS5 and in tantivy.

Needs `pip install tantivy`. The libraries get the same terms, and return only their 100 best matches; recall needs
every passage's score, to lift neighbours.
"""

import sqlite3
import time
from statistics import median

import tantivy

from benchmarks.common import data_parser, print_table
from benchmarks.talk import Talk
from mosaic.search.index import Index
from mosaic.search.question import Question
from mosaic.search.terms import terms


def own(texts):
    index = Index()

    def turn(new, query):
        for text in new:
            index.add(text)
        return (
            index.match({term: 1.0 for term in query if index.frequency(term)})
            if any(map(index.frequency, query))
            else None
        )

    turn(texts, [])
    return turn


def fts5(texts):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE passages USING fts5(text, content='')")

    def turn(new, query):
        database.executemany("INSERT INTO passages VALUES (?)", [(" ".join(terms(text)),) for text in new])
        wanted = " OR ".join(f'"{term}"' for term in query) or "none"
        return database.execute("SELECT rowid FROM passages(?) ORDER BY rank LIMIT 100", [wanted]).fetchall()

    turn(texts, [])
    return turn


def in_tantivy(texts):
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("text", index_option="freq")
    index = tantivy.Index(builder.build())
    writer = index.writer(num_threads=1)

    def turn(new, query):
        for text in new:
            writer.add_document(tantivy.Document(text=" ".join(terms(text))))
        writer.commit()
        index.reload()
        return index.searcher().search(index.parse_query(" ".join(query) or "none"), 100)

    turn(texts, [])
    return turn


def main():
    talk, rows = Talk(data_parser(__doc__).parse_args().data), []
    for size in (200, 2000, 20_000):
        texts, reference = [talk() for _ in range(size)], Index()
        for text in texts:
            reference.add(text)
        turns = [([talk(), talk()], list(Question(reference, talk(), [], []).query)) for _ in range(50)]
        row = [size]
        for turn in (own(texts), fts5(texts), in_tantivy(texts)):
            times = []
            for new, query in turns:
                start = time.perf_counter()
                turn(new, query)
                times.append(time.perf_counter() - start)
            row.append(f"{median(times) * 1000:.2f} ms")
        rows.append(row)
    print_table(["Messages", "Mosaic", "FTS5", "tantivy"], rows)


if __name__ == "__main__":
    main()
