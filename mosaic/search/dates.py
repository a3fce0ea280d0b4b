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
_YEAR_FIRST = re.compile(r"(?<!\d)(?:(\d{4})[-/.年])(\d\d?)[-/.月](\d\d?)|(?<!\d)(\d\d?)月(\d\d?)")
# With no year, only after a word such as "on", since "1/2" is more often a fraction.
_YEAR_LAST = re.compile(
    r"(?:(?<=\b(?:on|am|el|le) )|\b(?=\d+[-/.]\d+[-/.]\d))(\d\d?)[-/.](\d\d?)(?:[-/.](\d{4}|\d\d))?\b"
)
_HYPHENATED = re.compile(r"(\d)-([a-z]{3})-(?=\d)")
_RELATIVE = re.compile(
    rf"\W(?:(\d{{1,3}}|{'|'.join(_NUMBERS)}) (day|week|month|year)s? ago|((?:day before )?yesterday|last night)"
    rf"|(last|past|this|on) ({'|'.join(_WEEKDAYS)}|weekend|week|month|year))\b"
)


def periods_in(text: str, today: date) -> list[Period]:
    """Each reading of each date in the text. One without a year is the latest such day up to today."""
    text = _FOREIGN.sub(lambda found: f" {_IN_ENGLISH[found[0]]} ", text.casefold())
    text = _HYPHENATED.sub(r"\1 \2 ", text)
    periods = []
    # Most texts need none of the slow patterns, so a quick test comes before each.
    if not _MONTHS.keys().isdisjoint(_WORD.findall(text)):
        periods += _dates_in_words(text, today)
    if _FIGURES.search(text):
        periods += _dates_in_figures(text, today)
    for count, unit, yesterday, which, named in _RELATIVE.findall(f" {text}"):
        if yesterday:
            days_back = 2 if "before" in yesterday else 1
            day = today.toordinal() - days_back
            periods.append((day, day))
        elif unit:
            periods.append(_time_ago(count, unit, today))
        else:
            periods.append(_named_period(which, named, today))
    return periods


def _dates_in_words(text: str, today: date) -> list[Period]:
    """The periods of dates such as "3 May", "May 3rd, 2024" and "since May"."""
    periods = []
    for day_before, preposition, month, day_after, year in _IN_WORDS.findall(text):
        day = day_before or day_after
        if not (day or year or preposition):  # "may" and "march" alone are other words
            continue
        for first, last in _period(year, _MONTHS[month], day, today):
            periods.append((first, today.toordinal() if preposition == "since" else last))
    return periods


def _dates_in_figures(text: str, today: date) -> list[Period]:
    """The periods of dates such as "2024-05-03" and "3/5/24". The second is read with day and month both ways."""
    periods = []
    for year, month, day, bare_month, bare_day in _YEAR_FIRST.findall(text):
        periods += _period(year, int(month or bare_month), day or bare_day, today)
    for first, second, year in _YEAR_LAST.findall(text):
        full_year = f"20{year}" if len(year) == 2 else year
        periods += _period(full_year, int(second), first, today)
        periods += _period(full_year, int(first), second, today)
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
        days_back = (today.weekday() - _WEEKDAYS.index(named)) % 7 or 7
        return now - days_back, now - days_back
    monday = now - today.weekday()
    if named == "weekend":
        return monday - 2, monday - 1
    if which == "past":
        return now - _DAYS[named], now
    starts = {"week": monday, "month": now - today.day + 1, "year": today.replace(month=1, day=1).toordinal()}
    start = starts[named]
    if which == "last":
        length = 31 if named == "month" else _DAYS[named]  # enough for the longest month
        return start - length, start - 1
    return start, now
