"""Text as search terms, in any script."""

from __future__ import annotations

import re
import string
import unicodedata
from functools import cache
from itertools import chain, pairwise
from typing import Any

import Stemmer

from mosaic.basics.caching import Guarded

ENGLISH = "english"

_CACHED_WORDS = 50_000
_LONGEST_CACHED_WORD = 48  # bytes
_LONGEST_CACHED_NUMBER = 3
_LONGEST_TERM = 64

_STOP_LIST = """
    a about above after again all also am an and any are aren as at be because been before being between both but by
    can could couldn d did didn do does doesn doing don during each else for from had hadn has hasn have haven having he
    hello her here hers herself hey hi him himself his how i if in into is isn it its itself just ll m many me might
    more most much must my myself no nor not now of off oh ok okay on once only or other our ours out over please re s
    same shall she should shouldn so some such t tell than thank thanks that the their theirs them themselves then
    there these they this those through to too until up us ve very was wasn we were weren what when where which while
    who whom whose why will with would wouldn yeah yes you your yours yourself
"""
_STOP_WORDS = frozenset(_STOP_LIST.split())
_REFERENCE = re.compile(
    r"^(?:and|what about|how about)\b"
    r"|\b(?:(?P<person>s?he|her|hi[ms])|its?|ones?|same|th(?:at|eir|em|ere|ese|ey|is|ose))\b",
    re.IGNORECASE,
)
_NAME = re.compile(r"[a-z] [A-Z][a-z]")
_LABEL = re.compile(r"[^\W\d]{1,24}+(?: [A-Z][a-z]{1,24}+)?: ")

# English forms that no stemmer relates: a question asks "did you buy" of a message that says "bought".
_FORMS = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught child/children
    choose/chose/chosen come/came draw/drew/drawn drink/drank/drunk drive/drove/driven eat/ate/eaten fall/fell/fallen
    feel/felt fight/fought find/found fly/flew/flown forget/forgot/forgotten get/got/gotten give/gave/given go/went/gone
    grow/grew/grown hear/heard hold/held keep/kept know/knew/known lead/led lose/lost make/made man/men meet/met
    pay/paid person/people ride/rode/ridden run/ran say/said see/saw/seen sell/sold send/sent shoot/shot sing/sang/sung
    sit/sat sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen swim/swam take/took/taken teach/taught
    think/thought throw/threw/thrown wear/wore/worn win/won woman/women write/wrote/written
"""
_IRREGULAR = {form: forms.partition("/")[0] for forms in _FORMS.split() for form in forms.split("/")}

_HAN = "\u3400-\u9fff\uf900-\ufaff"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af{_HAN}"  # Thai to Khmer, kana, Hangul
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"  # Indic vowel signs are not \w
_PIECES = re.compile(rf"([{_UNSPACED}]+)|({_LETTER}+(?:[-_.]{_LETTER}+)*)")
_PARTS = re.compile(r"\d+|[^\d\-_.]+")
_IS_HAN = re.compile(f"[{_HAN}]")
_SEPARATORS = string.punctuation.translate(str.maketrans("", "", "-_.")) + string.whitespace
_FOLDED = bytes.maketrans(
    (string.ascii_uppercase + _SEPARATORS).encode(), (string.ascii_lowercase + " " * len(_SEPARATORS)).encode()
)
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")

_LANGUAGE_BY_SCRIPT = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "ARMENIAN": "armenian",
    "TAMIL": "tamil",
}
# Languages in Latin script are told apart by their commonest words, which are also their stop words.
_COMMON_WORDS = {
    "spanish": "el la los las un una es que de y en con por para mi mis del qué cuál cuándo dónde cómo muy tengo está",
    "portuguese": "o os um uma é que de da do em com para não meu minha meus minhas eu você qual quais onde são tenho",
    "french": "le la les un une est que de des du et je j pas mon ma mes avec pour dans quel quelle où vous nous sont",
    "german": "der die das ein eine ist und ich nicht mein meine meinen mit für von zu den dem wie wo welche sind habe",
    "italian": "il lo la gli un una è che di e non mio mia miei con per del della sono ho qual quale quali dove",
    "dutch": "de het een en ik niet mijn met voor van dat wat waar zijn heb welke",
    "swedish": "och att det är jag inte en ett min mina med för som på har vad vilken var",
    "danish": "og at det er jeg ikke en et min mine med som på har hvad hvilken hvor af",
    "norwegian": "og det er jeg ikke en et min mine med som på har hva hvilken hvor av å",
    "finnish": "ja ei se että minä minun olen oli ovat mikä mitä missä kuinka mutta kanssa",
    "polish": "nie się jest że na w z mój moja moje mam jak co gdzie jaki jaka czy dla",
    "czech": "není se je že na v můj moje mám jak co kde jaký jaká jsem pro",
    "turkish": "ve bir bu için ile değil benim ben ne nerede hangi nasıl çok var mı",
    "hungarian": "az és egy hogy nem van én mi hol melyik hogyan vagyok volt",
    "romanian": "și este nu un cu pentru meu mea care unde cum sunt în",
    "catalan": "el els una és que amb per meu meva quin quina tinc molt",
    "indonesian": "yang dan saya tidak ini itu dengan untuk di apa ada dari",
}
_STOP_WORDS_BY_LANGUAGE = {
    ENGLISH: _STOP_WORDS,
    **{language: frozenset(words.split()) for language, words in _COMMON_WORDS.items()},
}
_FOREIGN = frozenset[str]().union(*_STOP_WORDS_BY_LANGUAGE.values()) - _STOP_WORDS
LANGUAGES = tuple(_STOP_WORDS_BY_LANGUAGE)
_LEAST_SIGNS = 2
_JUDGED_WORDS = 60
_stemming = Guarded()


def terms(text: str, language: str = ENGLISH) -> list[str]:
    """The text's search terms, in order: stems without stop words, and pairs of characters in unspaced scripts."""
    return list(chain.from_iterable(map(_vocabulary(language).__getitem__, _words(text))))


def terms_of_speaker(name: str, text: str, language: str) -> list[str]:
    """The terms that tell who wrote a message.

    A `name` gives its terms both plain and as `said_by`. Without one, a label such as "Marit:" that opens the text
    gives its terms as `said_by`.
    """
    if name:
        name_terms = terms(name, language)
        if not name_terms:  # a name such as "Will" is a stop word
            return [said_by(name.lower())]
        return [form for term in name_terms for form in (term, said_by(term))]
    if label := _LABEL.match(text):
        return list(map(said_by, terms(label[0], language)))
    return []


def said_by(term: str) -> str:
    """The term that marks what a speaker said, and not where they are only mentioned."""
    return f"@{term}"


def is_said_by(term: str) -> bool:
    """Whether the term is one that `said_by` made."""
    return term.startswith("@")


def stop_words(text: str, language: str) -> str:
    """The words of the text that make no term."""
    known = _vocabulary(language)
    return b" ".join([word for word in _words(text) if not known[word]]).decode(errors="surrogatepass")


def language_of(text: str, otherwise: str) -> str:
    """The language of a text in Latin script, or `otherwise` if it gives too few signs."""
    words = set(text[: _JUDGED_WORDS * 6].lower().replace("'", " ").replace("¿", " ").split())
    if otherwise == ENGLISH and words.isdisjoint(_FOREIGN):
        return otherwise
    signs = {language: len(words & common) for language, common in _STOP_WORDS_BY_LANGUAGE.items()}
    best = max(signs, key=signs.__getitem__)
    if signs[best] >= _LEAST_SIGNS and signs[best] > signs[otherwise]:
        return best
    return otherwise


def refers_back(text: str) -> bool:
    """Whether the text has a word, such as "it", that leans on what was said before. "She" after a name does not."""
    text = text.lstrip()
    name = _NAME.search(text)
    for word in _REFERENCE.finditer(text):
        means_the_name = word["person"] and name and name.start() < word.start()
        if not means_the_name:
            return True
    return False


def _words(text: str) -> list[bytes]:
    """The text's words, as bytes.

    Capitals and most punctuation go in one pass, so that nearly every word is one that was seen before.
    """
    return f"{text} ".encode(errors="surrogatepass").translate(_FOLDED).replace(b". ", b" ").split()


class _Vocabulary(dict[bytes, tuple[str, ...]]):
    """The terms of the words that were seen lately. A plain dict is read several times faster than an LRU cache."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, word: bytes) -> tuple[str, ...]:
        if len(word) > _LONGEST_CACHED_NUMBER and word.isdigit():  # such numbers would crowd out the words
            return (word[:_LONGEST_TERM].decode(),)
        found = tuple(_analyse(self._language, word.decode(errors="surrogatepass")))
        if len(self) >= _CACHED_WORDS:
            self.clear()
        if len(word) <= _LONGEST_CACHED_WORD:
            self[word] = found
        return found


_vocabulary = cache(_Vocabulary)


def _analyse(language: str, word: str) -> list[str]:
    """The terms of one of `_words`: none for a stop word, and several for a compound or an unspaced script."""
    if word.isascii() and word.isalpha() and len(word) <= _LONGEST_TERM:
        return [] if word in _STOP_WORDS_BY_LANGUAGE[language] else [_stem(word, language)]
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word)
    found: list[str] = []
    for unspaced, compound in _PIECES.findall(_ACCENTS.sub("", word.casefold().replace("\u2010", "-"))):
        if unspaced:  # its words are not known, so each pair of characters is a term, and each Han character too
            found += [*map("".join, pairwise(unspaced)), *_IS_HAN.findall(unspaced)]
            continue
        parts = _PARTS.findall(compound[:_LONGEST_TERM])
        found += [_stem(part, language) for part in parts if part not in _STOP_WORDS_BY_LANGUAGE[language]]
        if len(parts) > 1:  # MX-500, mx500 and MX_500 are one identifier
            found.append(_stem("".join(parts), language))
    return found


def _stem(word: str, language: str) -> str:
    """The stem, without accents, since people often leave them out."""
    script = _script_of(word[0])
    stemmer = _stemmer(language if script == "LATIN" else _LANGUAGE_BY_SCRIPT.get(script))
    if language == ENGLISH and script == "LATIN":
        word = _IRREGULAR.get(word) or _unaccented(word)
    with _stemming._lock:
        stem = _unaccented(stemmer.stemWord(word) if stemmer else word)
    # Stemmed again without its final "i", "allergy" meets "allergic", and "delivery" meets "deliver".
    shorter = stem.rstrip("i") or "i"
    # Only a word that has become shorter is stemmed again, since Turkish's stemmer puts the "i" back.
    if len(stem) > 5 and stem.endswith("i") and len(shorter) < len(word):
        return _stem(shorter, language)
    return stem


def _script_of(character: str) -> str:
    """The first word of the character's name in Unicode, such as "LATIN" or "CYRILLIC"."""
    if "a" <= character <= "z":
        return "LATIN"
    return unicodedata.name(character, "").partition(" ")[0]


def _unaccented(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))


@cache
def _stemmer(language: str | None) -> Any:
    return Stemmer.Stemmer(language, 0) if language in Stemmer.algorithms() else None
