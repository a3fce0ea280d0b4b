import random
import re
from functools import partial

import pandas as pd
import pytest
from langchain_core.language_models import FakeListChatModel
from llama_index.core.llms import MockLLM

from benchmarks import checker
from benchmarks.common import trimmed
from mosaic import ContextManager, InputError, Message, ToolCall, define_lens, lab, to_openai
from mosaic.lab.probes import Probe
from mosaic.lab.timeline import replay
from tests.lab.chats import FACTS, chat_of, run, talk

evaluate = partial(lab.evaluate, progress=False)


def column(result, key, method="Mosaic"):
    return [row[key] for row in result.rows if row["method"] == method]


def test_the_cheapest_setting_that_meets_the_target_is_named():
    ctx = chat_of(talk())
    before = ctx.snapshot()
    result = evaluate(ctx, FACTS, limits=[20_000, 600], grid={"recall": [False, True]}, prices={"input": 2})
    assert column(result, "remembered") == [0, 1, 1, 1]
    assert column(result, "remembered", "plain trimming") == [0, 1]
    assert result.best == min((row for row in result.rows[:4] if row["remembered"]), key=lambda row: row["billed"])
    assert f"Mosaic with limit={result.best['limit']}, recall={result.best['recall']} " in str(result)
    played = replay(ctx, limit=600, prices={"input": 2})
    assert (result.rows[2]["billed"], result.rows[2]["cost"]) == pytest.approx(
        (played.total("billed") / 80, played.total("cost"))
    )
    assert list(pd.DataFrame(result.outcomes)["missing"][:2]) == [["KX-4471"], ["peanuts"]]
    assert ctx.snapshot() == before


def test_where_a_larger_limit_is_cheaper_the_least_one_is_named_too():
    result = evaluate(chat_of(talk()), FACTS, limits=[1000, 20_000])
    assert result.best["limit"] == 20_000
    assert "The target is met from limit=1000, but" in str(result)


def test_a_missed_target_says_how_near_it_came():
    result = evaluate(chat_of(talk()), FACTS, limits=[600], recall=False)
    assert result.best is None
    assert result.cheapest(0) == result.rows[0]
    assert re.search(r"Mosaic, at its best, with limit=600 .* 2 of 2 probes missed, so 0% \(0–65.7%\)", str(result))


def test_a_setting_that_refuses_a_call_is_not_recommended():
    messages = talk(10)
    messages[6] = Message("user", "tide " * 900)
    result = evaluate(chat_of(messages), FACTS, limits=[600, 3000], target=0)
    assert (column(result, "refused"), result.best["limit"]) == ([1, 0], 3000)
    assert "refuses calls under every setting. The required" in str(evaluate(chat_of(messages), FACTS, limits=[5]))


def test_each_probe_is_asked_of_the_chats_that_have_its_text():
    chats = [chat_of(talk(5)), chat_of(talk(5)[2:])]
    probes = [
        ("Reference?", " kx-4471 "),
        {"question": "Allergy?", "needs": "PEANUTS"},
        Probe("Boat?", "Hebrides", chat=1),
    ]
    outcomes = evaluate(iter(chats), probes, limits=[2000]).outcomes[:4]
    assert [(o["chat"], o["question"], o["remembered"]) for o in outcomes] == [
        (0, "Reference?", 1),
        (0, "Allergy?", 1),
        (1, "Allergy?", 1),
        (1, "Boat?", 0),
    ]


def test_a_probe_with_several_texts_scores_the_share_that_is_sent():
    messages = talk()
    result = evaluate(chat_of(messages), {"And?": ["KX-4471", messages[-1].content]}, limits=[600], recall=False)
    assert column(result, "remembered") == [0.5]


def test_with_no_probes_the_runs_own_calls_are_scored():
    result = evaluate(chat_of(run()), limits=[1000, 20_000])
    assert "30 tool calls" in result._repr_html_()
    assert column(result, "remembered", "plain trimming") == [29 / 30, 1]
    assert [(o["method"], o["call"], o["missing"]) for o in result.outcomes if o["missing"]] == [
        ("plain trimming", 29, ["OPS-88231"])
    ]


@pytest.mark.parametrize("limit", [300, 700, 2500])
def test_plain_trimming_sends_what_langchain_would(limit):
    messages, sent = [Message("system", "Be brief."), *talk()], []
    evaluate(chat_of(messages), {"Reference?": "KX-4471"}, limits=[limit], answerer=lambda m: sent.append(m) or "")
    assert sent[1] == trimmed(to_openai([*messages, Message("user", "Reference?")]), limit, start_on="human")


@pytest.mark.parametrize("seed", range(8))
def test_any_chat_can_be_evaluated_and_trimming_stays_within_its_limit(seed):
    rng, messages, sent = random.Random(seed), [], []
    for n in range(60):
        text = "tide " * rng.choice([0, 5, 60])
        call = [
            Message("assistant", tool_calls=[ToolCall(f"c{n}", "read")]),
            Message("tool", text, tool_call_id=f"c{n}"),
        ]
        messages += rng.choice(
            [[Message("user", text)], [Message("assistant", text)], [Message("system", "Note.")], call]
        )[: rng.choice([1, 2, 2])]
    ctx = chat_of([*messages, Message("user", "It is KX-4471."), Message("assistant", "Yes.")])
    result = evaluate(ctx, {"Reference?": "KX-4471"}, limits=[400], answerer=lambda m: sent.append(m) or "")
    assert [row["remembered"] for row in result.rows] == [1, 1]
    assert all(0 <= row["cached"] <= row["tokens"] <= 400 for row in result.rows)
    assert [checker.faults(request, 400, "", "Reference?") for request in sent[:2]] == [[], []]


def test_both_methods_send_what_is_retrieved_and_it_is_retrieved_once():
    asked = []

    def retrieve(ctx):
        asked.append(ctx.last_by_role("user").content)
        ctx.add_knowledge("faq", ["Dogs go free." if "spaniel" in asked[-1] else "Meals are labelled."])

    probe = Probe("May our spaniel come?", "Dogs go free", chat=0)
    result = evaluate(chat_of(talk(10)), [probe], limits=[400, 800], on_question=retrieve)
    assert [row["remembered"] for row in result.rows] == [1] * 4
    assert len(asked) == 11


def test_a_passage_is_embedded_once_for_all_settings_and_a_summary_is_each_settings_own():
    embedded, ctx = [], chat_of(talk(40))

    def embed(texts):
        embedded.extend(texts)
        return [[1.0, len(text) % 7] for text in texts]

    evaluate(ctx, FACTS, limits=[600, 800, 1000], embed=embed)
    replies = [text for text in embedded if ctx.all_messages()[21].content in text]
    assert len(replies) == 1
    grid = {"summarizer": [lambda request: "The reference is KX-4471.", None]}
    assert column(evaluate(ctx, FACTS, limits=[1000], grid=grid, recall=False), "remembered") == [0.5, 0]


def test_the_grid_takes_lenses_and_limits_and_varies_trimming_only_where_it_must():
    lenses = [define_lens("short", messages={"last": 2}), None]
    result = evaluate(chat_of(talk(10)), FACTS, grid={"limit": [3000], "lens": lenses, "system": ["Hi.", "Hello."]})
    assert [(row.get("lens"), row["system"], row["remembered"]) for row in result.rows] == [
        ("short", "Hi.", 0),
        ("short", "Hello.", 0),
        ("everything", "Hi.", 1),
        ("everything", "Hello.", 1),
        (None, "Hi.", 1),
        (None, "Hello.", 1),
    ]


@pytest.mark.parametrize("turns", [2, 20, 150])
def test_the_usual_limits_run_from_what_is_required_to_the_whole_chat(turns):
    ctx, options = chat_of(talk(turns)), {"system": "Be brief. " * 300, "reserve": 500}
    result = evaluate(ctx, FACTS, **options)
    assert len(limits := column(result, "limit")) <= 8
    assert not any(column(result, "refused"))
    assert limits[-1] >= ctx.compile(limit=10**6, **options).tokens + 500 > max(limits[:-1], default=0)


def quote(messages):
    return "It is kx-4471." if "KX-4471" in str(messages) else "I do not know."


async def judge_later(question, expected, answer):
    return 0.5 * (expected.lower() in answer)


@pytest.mark.parametrize(
    ("answerer", "judge", "correct"),
    [
        (quote, None, [1, 0]),
        (quote, lambda question, expected, answer: "know" in answer, [0, 1]),
        (quote, judge_later, [0.5, 0]),
        (FakeListChatModel(responses=["KX-4471"]), None, [1, 1]),
        (quote, FakeListChatModel(responses=["**Yes.**", "no", "yes"]), [1, 0]),
    ],
)
def test_answers_are_scored_and_then_decide(answerer, judge, correct):
    result = evaluate(chat_of(talk()), list(FACTS.items())[:1], limits=[600], answerer=answerer, judge=judge)
    assert [(row["remembered"], row["correct"]) for row in result.rows] == list(zip([1, 0], correct, strict=True))
    assert (result.best is not None) == (correct[0] == 1)


def test_progress_goes_to_standard_error_and_reaches_the_end(capsys):
    lab.evaluate(chat_of(talk(5)), FACTS, limits=[400])
    printed = capsys.readouterr()
    assert (printed.out, "21/21" in printed.err) == ("", True)


def test_bad_arguments_name_their_cause():
    ctx = chat_of(talk(3))
    for cause, call in {
        "Read a file with load_transcript": lambda: evaluate("chat.json", FACTS),
        "no chat to evaluate": lambda: evaluate([], FACTS),
        "nothing to score. Pass probes": lambda: evaluate(ctx),
        "no assistant message": lambda: evaluate(ContextManager(), [Probe("Why?", "tide", chat=0)]),
        "no probes": lambda: evaluate(ctx, []),
        "is not a probe": lambda: evaluate(ctx, ["What was it?"]),
        "No chat has .*KX-4417": lambda: evaluate(ctx, {"Reference?": "KX-4417"}),
        "every request would pass": lambda: evaluate(ctx, {"Is it KX-4471?": "KX-4471"}),
        "not blank": lambda: evaluate(ctx, {"Reference?": " "}),
        "chats are 0 to 0": lambda: evaluate(ctx, [Probe("Why?", "tide", chat=1)]),
        "share from 0 to 1": lambda: evaluate(ctx, FACTS, target=95),
        "list of limits": lambda: evaluate(ctx, FACTS, limits=4000),
        "limits=": lambda: evaluate(ctx, FACTS, limit=4000),
        "list of values for recall": lambda: evaluate(ctx, FACTS, grid={"recall": True}),
        "Give it once": lambda: evaluate(ctx, FACTS, grid={"recall": [True]}, recall=False),
        "Unknown key of the grid": lambda: evaluate(ctx, FACTS, grid={"recal": [True]}),
        "recall must be": lambda: evaluate(ctx, FACTS, grid={"recall": [True, "yes"]}),
        "goes in answerer": lambda: evaluate(ctx, FACTS, model=FakeListChatModel(responses=[""])),
        "answerer must be": lambda: evaluate(ctx, FACTS, judge=lambda *_: True),
        "wrote no usable probe": lambda: evaluate(ctx, answerer=quote),
        "judge must say yes or no": lambda: evaluate(ctx, FACTS, answerer=quote, judge=MockLLM()),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()
