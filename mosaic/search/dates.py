"""The days that a question names, in figures, in words, or counting back from today."""

from __future__ import annotations

import calendar
import re
from datetime import date

Period = tuple[int, int]
"""The first and the last day, as ordinals."""

_MONTH_NAMES = (
    "january jan enero janeiro janvier januar gennaio января",
    "february feb febrero fevereiro février februar febbraio февраля",
    "march mar marzo março mars märz марта",
    "april apr abril avril aprile апреля",
    "may mayo maio mai maggio мая",
    "june jun junio junho juin juni giugno июня",
    "july jul julio julho juillet juli luglio июля",
    "august aug agosto août августа",
    "september sep sept septiembre setembro septembre settembre сентября",
    "october oct octubre outubro octobre oktober ottobre октября",
    "november nov noviembre novembro novembre ноября",
    "december dec diciembre dezembro décembre dezember dicembre декабря",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_NUMBERS = {"a": 1, "couple of": 2, "few": 3, **{word: number for number, word in enumerate(_NUMBER_WORDS, 1)}}
_FOREIGN_DAYS = {
    "yesterday": "ayer|ontem|gestern|ieri|gisteren|вчера|昨天|昨日|어제",
    "last week": "semana pasada|semana passada|letzte woche|semaine dernière|settimana scorsa|прошлой неделе|上周|先週",
    "last month": "mes pasado|mês passado|letzten monat|mois dernier|mese scorso|прошлом месяце|上个月|先月",
}
_IN_ENGLISH = {words: english for english, listed in _FOREIGN_DAYS.items() for words in listed.split("|")}
_FOREIGN = re.compile(f"(?<![a-zа-я])(?:{'|'.join(_IN_ENGLISH)})(?![a-zа-я])")
_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}

_WORD = re.compile(r"\w+")
_FIGURES = re.compile(r"\d[-/.月]\d")
_ORDINAL = r"(?:st|nd|rd|th|er|\.)?"
_IN_WORDS = re.compile(
    rf"\b(?:(\d\d?){_ORDINAL} (?:of |de )?|(in|during|last|this|since|of) )?({'|'.join(_MONTHS)})\b\.?"
    rf"(?: (\d\d?){_ORDINAL}\b)?(?:,? (?:de |of )?(\d{{4}})\b)?"
)
# In "this may work" and "step 3 may fail", a verb follows. After the month comes a word that starts another phrase.
_AFTER_A_MONTH = "and|or|but|at|in|on|of|to|for|from|with|about|when|that|this|last|the|i|we|you|did|was"
_MAY_AS_A_VERB = re.compile(rf"(?i:(?<!\bon )(?<!\bsince )\b(?:this|last|\d+)) may (?!(?:{_AFTER_A_MONTH})\b)(?=[a-z])")
_SINCE = re.compile(r"\bsince (?:the )?$")
_YEAR_FIRST = re.compile(r"(?<!\d)(?:(\d{4})[-/.年])(\d\d?)[-/.月](\d\d?)|(?<!\d)(\d\d?)月(\d\d?)")
# "1/2" is more often a fraction, and "3.11" or "3.11.10" a version, so figures need one of these signs of a date.
_SIGNS_OF_A_DATE = (
    r"(?<=\b(?:am|el|le) )(?<!\bi am )",  # "on", in languages that write dates with dots
    r"(?<=\bon )(?=\d+[-/])",
    r"(?=\d+[-/]\d+[-/]\d\d)",  # a year
    r"(?=\d+\.\d+\.\d{4}|\d\d\.\d\d\.\d\d)",  # with dots, the whole year or two figures in each part
)
_YEAR_LAST = re.compile(
    rf"\b(?<!\d\.)(?:{'|'.join(_SIGNS_OF_A_DATE)})(\d\d?)[-/.](\d\d?)(?:[-/.](\d{{4}}|\d\d))?\b(?!\.\d)"
)
_HYPHENATED = re.compile(r"(\d)-([a-z]{3})-(?=\d)")
_RELATIVE = re.compile(
    rf"\W(?:(\d{{1,3}}|{'|'.join(_NUMBERS)}) (day|week|month|year)s? ago|((?:day before )?yesterday|last night)"
    rf"|(last|past|this|on|since(?= \w+day)) ({'|'.join(_WEEKDAYS)}|weekend|week|month|year))\b"
)


def periods_in(text: str, today: date) -> list[Period]:
    """Each reading of each date in the text. One without a year is the latest such day up to today."""
    if " may " in text:  # before the case is lost, since "May" is the month
        text = _MAY_AS_A_VERB.sub(" ", text)
    text = _FOREIGN.sub(lambda found: f" {_IN_ENGLISH[found[0]]} ", text.casefold())
    text = _HYPHENATED.sub(r"\1 \2 ", text)
    periods = []
    # Most texts need none of the slow patterns, so a quick test comes before each.
    if not _MONTHS.keys().isdisjoint(_WORD.findall(text)):
        periods += _dates_in_words(text, today)
    if _FIGURES.search(text):
        periods += _dates_in_figures(text, today)
    return periods + _relative_dates(text, today)


def _relative_dates(text: str, today: date) -> list[Period]:
    """The periods of words such as "yesterday", "two weeks ago" and "last month"."""
    periods = []
    for found in _RELATIVE.finditer(f" {text}"):
        count, unit, yesterday, which, named = found.groups("")
        if yesterday:
            days_back = 2 if "before" in yesterday else 1
            day = today.toordinal() - days_back
            period = (day, day)
        elif unit:
            period = _time_ago(count, unit, today)
        else:
            period = _named_period(which, named, today)
        periods += _extended_by_since([period], found, today)
    return periods


def _extended_by_since(periods: list[Period], found: re.Match[str], today: date) -> list[Period]:
    """The periods of the date that was `found`, running up to today if "since" leads it in."""
    start = found.end() - len(found[0].lstrip())
    lead_in = _SINCE.search(found.string, max(start - len("since the "), 0), start)
    if lead_in or found.string.startswith("since ", start):
        return [(first, today.toordinal()) for first, _ in periods]
    return periods


def _dates_in_words(text: str, today: date) -> list[Period]:
    """The periods of dates such as "3 May", "May 3rd, 2024" and "since May"."""
    periods = []
    for found in _IN_WORDS.finditer(text):
        day_before, preposition, month, day_after, year = found.groups("")
        day = day_before or day_after
        if not (day or year or preposition):  # "may" and "march" alone are other words
            continue
        periods += _extended_by_since(_period(year, _MONTHS[month], day, today), found, today)
    return periods


def _dates_in_figures(text: str, today: date) -> list[Period]:
    """The periods of dates such as "2024-05-03" and "3/5/24". The second is read with day and month both ways."""
    periods = []
    for found in _YEAR_FIRST.finditer(text):
        year, month, day, bare_month, bare_day = found.groups("")
        periods += _extended_by_since(_period(year, int(month or bare_month), day or bare_day, today), found, today)
    for found in _YEAR_LAST.finditer(text):
        first, second, year = found.groups("")
        full_year = f"20{year}" if len(year) == 2 else year
        readings = _period(full_year, int(second), first, today) + _period(full_year, int(first), second, today)
        periods += _extended_by_since(readings, found, today)
    return periods


def _period(year: str, month: int, day: str, today: date) -> list[Period]:
    """One day, or with no `day` the whole month. The list is empty if there is no such date."""
    first_day = int(day or 1)
    if year:
        year_number = int(year)
    elif (month, first_day) > (today.month, today.day):
        year_number = today.year - 1
    else:
        year_number = today.year
    try:
        start = date(year_number, month, first_day).toordinal()
    except ValueError:
        return []
    if day:
        return [(start, start)]
    _, days_in_month = calendar.monthrange(year_number, month)
    return [(start, start + days_in_month - 1)]


def _time_ago(count: str, unit: str, today: date) -> Period:
    """The period of words such as "two weeks ago". People round, so that is give or take half a week."""
    number = _NUMBERS.get(count) or int(count)
    middle = today.toordinal() - number * _DAYS[unit]
    leeway = _DAYS[unit] // 2
    return middle - leeway, middle + leeway


def _named_period(which: str, named: str, today: date) -> Period:
    """The period of two words such as "on friday", "last weekend", "this month" or "past year"."""
    now = today.toordinal()
    if named in _WEEKDAYS:
        days_back = (today.weekday() - _WEEKDAYS.index(named)) % 7
        if days_back == 0 and which != "this":
            days_back = 7
        return now - days_back, now - days_back
    monday = now - today.weekday()
    if named == "weekend":
        saturday = monday + 5
        if which == "this" and now >= saturday:
            return saturday, now
        return monday - 2, monday - 1
    if which == "past":
        return now - _DAYS[named], now
    starts = {"week": monday, "month": now - today.day + 1, "year": today.replace(month=1, day=1).toordinal()}
    start = starts[named]
    if which == "last":
        length = 31 if named == "month" else _DAYS[named]  # enough for the longest month
        return start - length, start - 1
    return start, now
