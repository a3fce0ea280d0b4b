"""Which of a user's sentences set a rule for what follows, or take one back.

The cues are English, with the commonest of some other languages. Whatever they miss is treated as ordinary talk.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from mosaic.search.cues import LEAD_IN, folded, own_words, sentences
from mosaic.search.terms import terms

LASTING, OF_MANNER, PERHAPS = 3, 2, 1
"""How firm a rule is. It says that it lasts, or bears on health; it is about how to reply; it may be for once."""

_LONGEST_REVISION, _LONGEST_LIST = 160, 1200  # characters

_LANGUAGES = """english spanish french german italian portuguese dutch russian polish turkish arabic hindi chinese
    japanese korean swedish ukrainian vietnamese indonesian"""
_LANGUAGE = f"(?:{'|'.join(_LANGUAGES.split())})"
_REPLIES = r"(?:answer|repl|respons|message|output|explanation|example)\w*"
_STYLE = r"bullet|markdown|emoji|jargon|disclaimer|preamble|fluff|spelling|units|metric|imperial|em.?dash|tables\b"
_ASKING = r"(?:(?:can|could|would|will) (?:you|we) (?:please )?|let'?s |you can )?"
# What follows "always", "never" or "don't" in a remark or a pleasantry, such as "Never heard of it".
_NO_ORDER = (
    r"(?:been|here|up|good|great|nice|happy|an?|too|mind|say never|give up|again|saw|seen|had|heard|thought|knew|got"
    r"|the|in|on|with|\w+(?<!br)ing|\w\w+[^e]ed(?<!embed))\b"
)
_NO_BAN = r"(?:worry|forget|you|know|think|get me|understand|have|give up|quit|be afraid|feel|hesitate|let|see|mind)\b"
_FOREIGN_ORDER = (
    r"(?:respond[ea]|contesta|háblame|r[ée]ponds|répondez|antworte|rispondi|antwoord|odpowiadaj|отвечай(?:те)?)\b"
)
_FOREIGN_ALWAYS = r"(?:siempre|nunca|sempre|toujours|jamais|immer|niemals|altijd|nooit|alltid|zawsze|всегда|никогда)\b"


def _cues(*, of_a_clause: str, of_a_sentence: str, anywhere: str) -> Callable[[str], object]:
    """A test of a folded sentence. As one pattern, these would be tried at every character, and not at every word."""
    opening = re.compile(f"{LEAD_IN}(?:{_ASKING}(?:{of_a_clause})|{of_a_sentence})")
    later = re.compile(rf"\W(?:(?<=[,;:] )(?:(?:so|and|but|please|just) )*{_ASKING}(?:{of_a_clause})|{anywhere})")
    return lambda sentence: opening.match(sentence) or later.search(sentence)


# "When writing SQL, always use CTEs." "Whenever I paste a text, translate it." "From now on, be brief."
_is_lasting = _cues(
    of_a_clause=f"(?:always|never) (?!{_NO_ORDER})",
    of_a_sentence=r"(?:in (?:the )?future|next time)\b"
    r"|(?:when|whenever|every time|if) i (?:ask|paste|type|send|say|give)\b"
    rf"|{_FOREIGN_ORDER} {_FOREIGN_ALWAYS}|{_FOREIGN_ALWAYS} (?:{_FOREIGN_ORDER}|us[ae]s?\b|используй)",
    anywhere=r"from (?:now|here) on|(?:going|moving) forward,|going forward|henceforth"
    r"|for (?:the rest of (?:this|the|our)|this (?:whole|entire)) (?:chat|conversation|discussion|session|task|project)"
    r"|(?:whenever|every time|each time|any ?time|when) (?:i ask (?!it|him|her|them)|you (?:answer|reply|respond|write"
    r"|give|suggest|show)\b)|(?:you (?:should|must|to)|sure (?:to|you)) (?:always|never)"
    rf"|(?:in|end|start|begin) (?:all|every|each) (?:of )?(?:your )?{_REPLIES}"
    r"|a partir de (?:ahora|agora)|de ahora en adelante|désormais|dorénavant|ab (?:jetzt|sofort)|d'ora in poi|отныне",
)
# "My son has a nut allergy." "We're vegetarian."
_HEALTH = re.compile(
    r"\W(?:(?:(?<=\w')(?:m|re)|am|is|are) (?:\w+ )?(?:allergic|intolerant)"
    r"|ha(?:ve|s) (?:\w+ ){0,3}(?:allerg|intolerance|co?eliac|diabetes|epilepsy)"
    r"|(?:i|we)(?:'m|'re| am| are) (?:a )?(?:vegan|vegetarian|pescatarian|diabetic|\w+-free|colou?r-?blind|blind|deaf"
    r"|dyslexic|pregnant)\b|(?:i|we) (?:keep|(?:only )?eat) (?:kosher|halal)|i use a screen reader"
    r"|(?:soy|es|sou|é|sono|è) al+[eé]rgic[oa]|(?:suis|est) allergique|(?:bin|ist) (?:\w+ ){0,2}allergisch)"
)
# "Can we switch to French?" "Use metric units." "Act as my tutor." "Your answers should be short."
_is_of_manner = _cues(
    of_a_clause="(?:answer|reply|respond|speak|talk|write|continue|switch|(?:go|switch) back)(?: to me)?"
    rf" (?:only )?(?:in|to) {_LANGUAGE}|(?:answer|reply|respond|speak|talk)(?: to me)? (?:in|with|like|as|only|\w+ly)\b"
    rf"|(?:address|call) me\b|refer to me|keep (?:your|all|the)? ?{_REPLIES}|(?:act as|pretend|role.?play)\b"
    r"|be (?:more |very )?(?:concise|brief|direct|blunt|honest|formal|casual|succinct)|ask me before|explain things"
    rf"|(?:use|no|avoid|skip|drop|cut|leave out|(?:don'?t|do not) (?:use|add|include))(?: \w+){{0,2}} (?:{_STYLE})"
    r"|(?:stop|quit) \w+ing\b(?<!thing)|(?:give|show|write|put) (?:me )?all \w+ (?:in|as) |cite \w+(?: \w+)? for ",
    of_a_sentence=f"in {_LANGUAGE},? please|you(?: are|'re) (?:an?|my) |if you(?:'re| are| do)(?: not|n'?t| unsure)"
    rf"|(?:(?:your|all) \w+|{_REPLIES}) (?:should|must) "
    rf"|(?:por favor\W+|bitte )?{_FOREIGN_ORDER} (?:en|em|auf|in|на|po) ",
    anywhere=rf"i(?: want|'d like| would like| need) (?:you to act|(?:all|short|brief|detailed)(?: \w+)? {_REPLIES})"
    r"|i (?:don'?t want you to|(?:hate|don'?t like) (?:it )?when you|go by\b)|my (?:name is|pronouns)",
)
# "Don't rename that function." "I prefer trains." An order to do something is left out, or it might be done again.
_may_be_a_rule = _cues(
    of_a_clause=f"(?:don'?t|do not) (?:ever )?+(?!{_NO_BAN})|avoid (?!is )|no more (?!question)|always in "
    r"|make sure (?:that )?(?:every|each|all|you|your)\b|you (?:must|should|may) (?:not|only)|only (?:use|give|show)"
    r"|use only|(?:answer|reply|respond) using|keep it (?:short|brief|simple|under|to)"
    r"|remember(?::| that | my | i )(?!.*\?)",
    of_a_sentence=rf"(?:por favor\W+|bitte )?(?:usa |use |utilise |svara )?{_FOREIGN_ALWAYS} "
    r"(?!(?:he|ha|fui|me|se|noch|wieder|pas|не)\b)",
    anywhere=r"i(?: really| much| generally| usually|'d| would)? (?:prefer|rather)|we use \w+, not"
    r"|i (?:only|can'?t) use|i (?:never|only|can'?t|cannot|don'?t|do not|no longer) (?:eat|drink|have dairy|stand|drive"
    r"|want any)|prefiero|prefiro|je préfère|preferisco|ich bevorzuge|предпочитаю",
)
_UNSPACED = re.compile(
    "(?:请|請)(?:始终|总是|一直)|(?:始终|总是)用|以后都|从现在(?:开始|起)|用.{1,3}[文语語]回答|今後は|これからは|語で(?:答え|話し|返)"
    "|(?<![非異正通日])常に.*(?:ください|して)|항상.*(?:세요|줘)|앞으로는"
)
_OPEN_QUESTION = re.compile(r"\W*(?:wh(?:at|o|ere|ich|y)|how|is|are|does|do (?!not)|did)\b.*\?$")
_LEADS_A_LIST = re.compile(r":$|\W(?:these|following|some things|a few things)\b")
_QUOTATION = re.compile(r'"[^"\n]{12,}+"|“[^“”\n]{12,}+”')
_WITHDRAWAL = re.compile(
    rf"{LEAD_IN}(?:(?:forget|ignore|scrap|drop) (?:(?:that|the|my)(?: last)? (?:rule|instruction)|what i said)"
    r"|(?:go |switch )?back to normal|stop (?:doing )?that|(?:olvida|vergiss|oublie) \w+ r[eè]g[el]|忘掉.{0,4}规则)"
)
_REVISION = re.compile(
    r"\W(?:again|any ?more|no (?:longer|more)|now(?=[.!\n]|\W*$)|ignore|scrap|forget|never mind|back to|changed my mind"
    r"|actually|instead|moved|switched|enough|stop|drop|don'?t"
    r"|nicht mehr|wieder|ya no|otra vez|não precisa|plus besoin|non serve|больше не|olvida|vergiss|oublie)\b"
)
_UNSPACED_REVISION = re.compile("不用|不要|不再|忘掉")
_KINDS = (_LANGUAGES, "vegan vegetarian pescatarian meat", "short long longer brief concise")
_FRAMING = """always never answer reply respond use keep want like prefer give make need time know really think
    actually anymore ignore scrap forget mind back changed instead enough stop go let fine"""


def rule_in(text: str) -> tuple[int, str]:
    """How firmly a user's text sets a rule, or 0, and the part that does."""
    own = own_words(text)
    masked = _QUOTATION.sub(lambda quoted: "_" * len(quoted[0]), own)
    found = [(firmness, part) for part in sentences(masked) if (firmness := _firmness(folded(part)))]
    parts = []
    for _, part in found:
        start = max(masked.find(part), 0)
        parts.append(own[start : start + len(part)])
        if _LEADS_A_LIST.search(folded(part)) and (start := text.find(parts[-1])) >= 0:
            parts[-1] = text[start : start + _LONGEST_LIST]
            break
    return max((firmness for firmness, _ in found), default=0), " ... ".join(parts)


def revisions_in(text: str) -> list[str]:
    """The short statements of a user's text that say that something has changed."""
    short = (part for part in sentences(own_words(text)) if len(part) <= _LONGEST_REVISION)
    return [part for part in short if _tells_of_a_change(part) and not part.endswith(("?", "？"))]


def sentences_to_keep(text: str) -> list[str]:
    """What should outlast the rest of a user's long text: its rules, and then what may take one back."""
    return [*filter(None, rule_in(text)[1].split(" ... ")), *revisions_in(text)]


def withdraws_any(sentence: str) -> bool:
    """Whether it takes a rule back without saying which, as "Forget that rule" does."""
    return bool(_WITHDRAWAL.match(folded(sentence)))


def subject_of(text: str) -> frozenset[str]:
    """The terms that a rule and its revision are likely to share. All languages count as one, and so do diets."""
    found = set(terms(text)) - _terms_of(_FRAMING)
    return frozenset(next((kind.split()[0] for kind in _KINDS if term in _terms_of(kind)), term) for term in found)


@cache
def _terms_of(words: str) -> frozenset[str]:
    return frozenset(terms(words))


def _tells_of_a_change(text: str) -> bool:
    return bool(_REVISION.search(folded(text)) or (not text.isascii() and _UNSPACED_REVISION.search(text)))


def _firmness(sentence: str) -> int:
    if _OPEN_QUESTION.match(sentence):
        return 0
    if _is_lasting(sentence) or _HEALTH.search(sentence) or (not sentence.isascii() and _UNSPACED.search(sentence)):
        return LASTING
    return OF_MANNER if _is_of_manner(sentence) else PERHAPS if _may_be_a_rule(sentence) else 0
