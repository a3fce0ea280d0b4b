"""How much a user's text says of the user, which is judged by its grammar. It only orders what a search may quote."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from mosaic.search import cues


class Personal(IntEnum):
    """From what says least of the user to what is likeliest to last. A text has the grade of its highest sentence."""

    QUESTION = 0
    """It only asks."""
    OTHER = 1
    """It is not the user's, or not about them."""
    PASSING = 2
    """In the first person, of some moment: "I walked to work today."."""
    PRESENT = 3
    """Of how things are: "I live in Oslo.", "My dog is called Rex."."""
    TASTE = 4
    """Of what they like, avoid or always do: "I can't stand opera."."""


MATCH_WEIGHTS = (0.5, 0.8, 1, 1, 1)  # by grade: a statement outranks a question
HEAD_STARTS = (-9, -9, 0, 0.5, 3)  # by grade, in deviations of closeness: a taste need be little like a request
STATEMENT_TOKENS, LONG_STATEMENT_COST = 45, 3  # a longer passage loses these deviations for each such length


class SaidOfSelf(NamedTuple):
    """A text's grade, and its sentences of that grade if they are about the user."""

    grade: Personal
    sentences: str = ""


_MAY_BE_PERSONAL = re.compile(r"\W(?:i|im|my|we|our)\b")
_ADVERBS = r"(?:(?:\w+ly|also|just|still|do|much|kind of) ){0,2}+"
# Of the reply that was just given, as in "I like that idea", and not of the user.
_OF_THE_REPLY = r"(?! (?:that|this|these|those|it|your?|how|what|the (?:idea|sound|suggestion|way|tip|option))s?\b)"
_TASTE = re.compile(
    rf"\W(?:(?:i|we) {_ADVERBS}(?:(?:don'?t|do not|can'?t|cannot|no longer|used to) {_ADVERBS})?"
    rf"(?:liked?|loved?|enjoy(?:ed)?|prefer|adore|hated?|disliked?|despise"
    rf"|detest|loathe|avoid|refuse|stand|tolerate)\b{_OF_THE_REPLY}"
    r"|(?:i|we) (?:only|never|always|exclusively|strictly|usually|rarely|won'?t|can'?t|cannot|don'?t|do not) "
    r"(?!(?:\w+ed|know|think|thought|have|had|understand|see|get|mind|wait|believe|remember|seem|find|knew)\b)"
    r"|i(?:'?m| am|'ve been) (?:\w+ ){0,2}(?:not (?!sure)|fan|into|drawn|afraid|scared"
    r"|allergic|intolerant|vegan|vegetarian)"
    r"|i(?: have|'ve got) (?:[\w-]+ ){0,3}(?:aversion|dislike|preference|fear|phobia|allerg|intoleran|sensitiv)"
    r"|my favou?rite)"
)
# Verbs of the talk itself, and of what is wanted now.
_PASSING_VERBS = (
    "think|guess|hope|know|see|agree|appreciate|wonder|mean|feel|need|want|like|love|understand|suppose|believe|remember"
    "|will|would|can|could|should|might|may|must|am|are|was|were|did|had|got|went|made|took|saw|met|bought|spent|found"
)
# As in "until I say so" and "how do I start", which state nothing.
_NOT_STATED = "".join(f"(?<! {word}.)" for word in ("if", "when", "whenever", "until", "unless", "time", "do", "can"))
_PRESENT = re.compile(
    rf"\W(?=[iwmo]){_NOT_STATED}(?:(?:i|we) {_ADVERBS}"
    rf"(?!(?:{_PASSING_VERBS}|\w+ed|have (?:been|to|\w+ed|a (?:few |quick )?question))\b)\w"
    r"|i(?:'?m| am) (?:an? (?!bit|little)|from |\d)|(?:my|our) (?:[\w']+ ){1,3}(?:is|are|has)\b(?! \w+ing))"
)
_FIRST_PERSON_ELSEWHERE = re.compile(
    r"\W(?:soy|tengo|mis?|sou|tenho|meu|minha|je|j'ai|mon|ma|mes|ich|meine?|sono|mio|mia|ik|mijn|jag|mój|moja|jestem|я"
    r"|мой|моя|меня|benim|saya|tôi)\b|我|私|僕|저는|나는"
)
_TELLS_OF_A_CHANGE = re.compile(
    r"\W(?:used to|no longer|any ?more|instead|lately|nowadays|no more|mistake|remove|scratch|correction|wrong|quit"
    r"|(?:chang|switch|mov|updat|upgrad|replac|cancell?|postpon|reschedul|rebook|correct|stopp|finish|complet|trad"
    r"|retir|promot|migrat|transferr)ed|sold"
    r"|actually|mudado|cambiado|mudei|mudamos|déménagé|changé|umgezogen|geändert|переехали|теперь)"
)


def said_of_self(text: str) -> SaidOfSelf:
    """Grade a user's text. Code and pasted text are not the user's own words."""
    best = Personal.QUESTION
    found: list[str] = []
    for sentence in cues.sentences(cues.own_words(text)):
        grade = _grade_of(sentence)
        if grade > best:
            best = grade
            found = []
        if grade == best:
            found.append(sentence)
    return SaidOfSelf(best, " ".join(found) if best > Personal.OTHER else "")


def head_start(grade: Personal, tokens: float) -> float:
    """By how many deviations a passage counts as closer to a request than it is, for telling of the user.

    "I can't eat nuts" bears on a request for a recipe, and is hardly like it. A long passage gets less, since its "I"
    is often that of a task or of pasted text.
    """
    return HEAD_STARTS[grade] - max(tokens / STATEMENT_TOKENS - 1, 0) * LONG_STATEMENT_COST


def may_tell_of_a_change(text: str) -> bool:
    """Whether a user's text has a word such as "no longer" or "instead", as most corrections do."""
    return bool(_TELLS_OF_A_CHANGE.search(cues.folded(text)))


def _grade_of(sentence: str) -> Personal:
    text = cues.folded(sentence)
    is_question = sentence.endswith(("?", "？", "؟"))
    if not _MAY_BE_PERSONAL.search(text):
        if is_question:
            return Personal.QUESTION
        return Personal.PASSING if _FIRST_PERSON_ELSEWHERE.search(text) else Personal.OTHER
    if is_question:
        # "I'm vegan, what can I cook?" states something before it asks.
        text = text.rpartition(",")[0]
        if not _MAY_BE_PERSONAL.search(text) or cues.asks(text):
            return Personal.QUESTION
    if _TASTE.search(text):
        return Personal.TASTE
    return Personal.PRESENT if _PRESENT.search(text) else Personal.PASSING
