"""The days that a question names, in figures, in words, or counting back from today."""

from __future__ import annotations

import calendar
import re
from contextlib import suppress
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

_WORD, _FIGURES = re.compile(r"\w+"), re.compile(r"\d[-/.月]\d")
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
    text, periods = _FOREIGN.sub(lambda found: f" {_IN_ENGLISH[found[0]]} ", text.casefold()), []
    text = _HYPHENATED.sub(r"\1 \2 ", text)
    words, has_figures = set(_WORD.findall(text)), _FIGURES.search(text)  # most texts need none of the slow patterns
    for before, lead, month, after, year in _IN_WORDS.findall(text) if words & _MONTHS.keys() else ():
        if before or after or year or lead:  # "may" and "march" alone are other words
            found = _period(year, _MONTHS[month], before or after, today)
            periods += [(first, today.toordinal() if lead == "since" else last) for first, last in found]
    for year, month, day, bare_month, bare_day in _YEAR_FIRST.findall(text) if has_figures else ():
        periods += _period(year, int(month or bare_month), day or bare_day, today)
    for first, second, year in _YEAR_LAST.findall(text) if has_figures else ():
        year = f"20{year}" if len(year) == 2 else year
        periods += _period(year, int(second), first, today) + _period(year, int(first), second, today)
    return periods + [_counting_back(today, *parts) for parts in _RELATIVE.findall(f" {text}")]


def _period(year: str, month: int, day: str, today: date) -> list[Period]:
    with suppress(ValueError):  # no such day
        start = date(
            int(year or today.year - ((month, int(day or 1)) > (today.month, today.day))), month, int(day or 1)
        )
        return [(start.toordinal(), start.toordinal() + (0 if day else calendar.monthrange(start.year, month)[1] - 1))]
    return []


def _counting_back(today: date, count: str, unit: str, yesterday: str, which: str, named: str) -> Period:
    now, monday = today.toordinal(), today.toordinal() - today.weekday()
    if yesterday:
        return (now - 1 - ("before" in yesterday),) * 2
    if unit:  # people round, so "two weeks ago" is give or take half a week
        middle = now - (_NUMBERS.get(count) or int(count)) * _DAYS[unit]
        return middle - _DAYS[unit] // 2, middle + _DAYS[unit] // 2
    if named in _WEEKDAYS:
        day = now - ((today.weekday() - _WEEKDAYS.index(named)) % 7 or 7)
        return day, day
    if named == "weekend":
        return monday - 2, monday - 1
    start = {"week": monday, "month": now - today.day + 1, "year": today.replace(month=1, day=1).toordinal()}[named]
    if which == "last":
        return start - _DAYS[named] - (named == "month"), start - 1
    return (now - _DAYS[named] if which == "past" else start), now
