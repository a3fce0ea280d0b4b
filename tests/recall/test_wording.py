"""What is read from a question's wording: the days that it names, and whether it is about a reply."""

from datetime import date

import pytest

from mosaic.search.cues import refers_to_a_reply
from mosaic.search.dates import periods_in

SUNDAY = date(2024, 6, 16)


def days(text, today=SUNDAY):
    return [tuple(f"{date.fromordinal(day):%m-%d}" for day in period) for period in periods_in(text, today)]


@pytest.mark.parametrize(
    "text",
    [
        "Can you schedule a call?",
        "Can you suggest Mediterranean recipes?",
        "Could you give detailed steps?",
        "Are you tired?",
        "Tell me what you need.",
        "How should you proceed?",
        "How is your listening?",
    ],
)
def test_a_new_request_is_not_about_a_reply(text):
    assert not refers_to_a_reply(text)


@pytest.mark.parametrize(
    "text",
    [
        "Which wine was it that you recommended?",
        "Can you repeat what you just listed?",
        "What was it you agreed to?",
        "What were your suggestions?",
        "What was in our previous conversations?",
    ],
)
def test_a_question_about_a_reply(text):
    assert refers_to_a_reply(text)


@pytest.mark.parametrize(
    "text",
    [
        "Do you think this may work?",
        "This may be wrong, no?",
        "Do you think step 3 may fail?",
        "Does it run on 3.11?",
        "Does it run on 3.11.4?",
        "Is 3.11.10 out?",
        "Is it on 10.10.10.10?",
        "I am 5.11, is that tall?",
    ],
)
def test_verbs_and_versions_are_not_dates(text):
    assert days(text) == []


@pytest.mark.parametrize(
    "text", ["this May", "this may?", "this may with Ana", "my last May trip", "in may using cash"]
)
def test_may_is_still_a_month(text):
    assert days(text) == [("05-01", "05-31")]


@pytest.mark.parametrize(
    "text", ["on 3 may regarding tax", "on 3/5", "am 3.5.", "am 3.5.24", "3.5.2024", "03.05.24", "3/5/24"]
)
def test_a_day_is_still_read(text):
    assert ("05-03", "05-03") in days(text)


@pytest.mark.parametrize(
    ("start", "first"),
    [
        *((start, "05-03") for start in ("May 3", "3 May", "the 3rd of May", "2024-05-03", "3/5/24")),
        ("last May", "05-01"),
        ("last week", "06-03"),
        ("Friday", "06-14"),
        ("yesterday", "06-15"),
    ],
)
def test_since_runs_up_to_today(start, first):
    assert (first, "06-16") in days(f"What did I buy since {start}?")


def test_this_weekend_or_weekday_includes_today():
    assert days("this weekend") == [("06-15", "06-16")]
    assert days("this weekend", date(2024, 6, 15)) == [("06-15", "06-15")]
    assert days("this weekend", date(2024, 6, 17)) == [("06-15", "06-16")]
    assert days("last weekend") == [("06-08", "06-09")]
    assert days("this Sunday") == [("06-16", "06-16")]
    assert days("last Sunday") == [("06-09", "06-09")]
