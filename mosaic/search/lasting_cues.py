"""The wordings by which a sentence says that it lasts, or that something no longer does.

They only propose what to quote, and the model decides what still holds. An instruction that does not say that it lasts,
such as "Answer in French", has no cue: most of those are for one reply. `benchmarks.misleading` measures both sides.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from mosaic.search.cues import LEAD_IN, folded

# English. Each pattern is for `folded` text, and one that opens with \W is tried only where a word begins.

_CHAT = r"(?:chat|conversation|convo|discussion|session|thread|dialogue|exchange|interaction)s?\b"
_REPLIES = r"(?:answers?|repl(?:y|ies)|responses?|messages?)\b"
_YOU = r"(?:you|u)\b"
_ASKING = r"(?:(?:can|could|would|will) (?:you|we) (?:please )?|let'?s |you can )?"
_I_SAY = r"i (?:ever )?(?:ask(?! it| him| her| them)|paste|type|send|say|give|write|share|mention|post|upload|show)\b"

# "From now on, be brief." "No tables for the rest of this chat."
_A_SPAN_OF_TIME = (
    r"(?<!days )(?<!weeks )(?<!months )(?<!years )from now"
    r"|from (?:here (?:on|forward|to the end)|(?:this|that) (?:point|moment|message)|today\b(?!'))"
    r"|(?:starting|as of|effective) (?:right )?(?:now|immediately)|hence ?for|hereafter|here ?on (?:out|in)\b"
    r"|(?:going|moving) (?:forwards?|fwd)\b(?! with| in| to)|for future reference"
    r"|in future\b(?=[,.]|$| i\b| please)|(?:un)?till? further notice"
    r"|(?:un)?till? (?:i|we) (?:\w+ ){0,3}(?:otherwise|stop|quit|not to|differently|wrap up|finish)\b"
    r"|unless i (?:say|tell you|ask|specify)|for as long as (?:we|this|our)\b|for good[.!]"
    r"|no matter what i (?:say|ask|type|write)"
    rf"|(?:rest|remainder|duration|end) of (?:this|our|the) (?:\w+ )?{_CHAT}|(?:rest|remainder) of our \w"
    rf"|(?:for|in|throughout|during|across|while) (?:this|our) {_CHAT}|(?:whole|entire) {_CHAT}"
    r"|(?:new|ground|house|standing|permanent|general) (?:rule|instruction|preference|order|request)s?"
    r"(?::| for (?:you|this))"
)
# "End each of your replies with a joke." "Any SQL you give me must run on SQLite."
_EVERY_REPLY = (
    r"(?:every|each|all|any) (?:single |one )?(?:of )?"
    rf"(?:your (?:\w+ )?{_REPLIES}|(?:the )?(?:answer|repl|respons)\w*\b(?! choice)|(?<=every )message)"
    rf"|(?:future|subsequent|further|remaining|upcoming|following|later) {_REPLIES}(?!:)"
    r"|(?:every|all|any) (?:your )?(?:future|subsequent|later|following) |all the remaining "
    r"|(?:(?:every|each|any|all the) (?:\w+ ){1,2}|(?:every|any)thing )(?:that )?"
    r"(?:(?:you|u) (?:give|write|draft|send|show|suggest|produce|generate|recommend|teach|use)\b"
    r"|i (?:ask|send|paste)\b|we (?:make|write|work on)\b)"
)
# "Whenever I paste a text, translate it." "I never want to see a table."
_EVERY_TIME = (
    rf"(?:whenever|(?:every|each|any) ?(?:single )?time) (?:that )?(?:{_YOU}(?! (?:can|want|like|are|'re))|{_I_SAY})"
    r"|when (?:i ask (?!it|him|her|them)|you (?:answer|reply|respond)\b)|(?:if|should) i ever\b"
    r"|(?:you (?:should|must|to|will|are to)|sure (?:to|you)|remember to) (?:always|never)"
    r"|you(?: are|'re) no longer|i (?:always|never) want (?!to (?!see|hear))"
)
# What follows "always" or "never" in a remark or a pleasantry, such as "Never heard of it".
_NO_ORDER = (
    r"(?:been|here|up|good|great|nice|happy|an?|too|mind|say never|give up|quit|again|saw|seen|had|heard|thought|knew"
    r"|got|told|the|on|with|forget|fun|\w+(?<!br)ing|\w\w+[^e]ed(?<!embed))\b"
)
# "When writing SQL, always use CTEs." "Don't ever call me Liz."
_AN_ORDER_FOR_GOOD = (
    rf"(?:always|never) (?!{_NO_ORDER})|no more (?!question|than)|by default,? (?!the|it|this|an? )"
    rf"|(?:don'?t|do not) (?:ever (?!{_NO_ORDER})|[^.,;]{{1,60}} (?:again|any ?more)\s*(?:[,.!]|$))"
)
_OPENING = re.compile(
    rf"{LEAD_IN}(?:{_ASKING}(?:{_AN_ORDER_FOR_GOOD})|in (?:the )?future,? (?!i\b|i'|we\b|the\b)"
    r"|next time\b(?! (?:i|we)\b)|remember(?::| (?:that )?(?:my|i)\b)|(?:when|if) i (?:ask|paste|type|send|say|give)\b"
    r"|(?:whenever|(?:every|each|any) ?time) (?:[^,]*, (?!(?:i|it|the|an?|my|they|we|he|she"
    r"|there)\b)|.* (?:me|please)\b))"
)
_ANYWHERE = re.compile(
    rf"\W(?:(?:(?<=[,;:] )|(?=(?:please|pls|can|could|would) ))(?:(?:so|and|but|please|pls|just) )*{_ASKING}"
    rf"(?:{_AN_ORDER_FOR_GOOD})|{_A_SPAN_OF_TIME}|{_EVERY_REPLY}|{_EVERY_TIME})"
)
# These are common in ordinary talk, so they count only in an instruction: "Use the 24-hour clock at all times."
_WORDS_OF_LASTING = re.compile(
    r"\W(?:at all times|at any point|permanently|indefinitely|forever|anymore|whenever|onwards?\b|from here\b(?! to)"
    r"|(?:for good|any more|(?<!than )ever(?: again)?|by default|throughout)\W*$"
    r"|as a (?:rule|default)|a habit (?:to|of)"
    r"|(?:now|here|today) (?:and|or) (?:later|in|for)|(?:every|each) (?:single )?time(?:\W*$|,| ok| please| you| i )"
    r"|everything that follows|this \w+ (?:and|or) (?:all|any|every)|for the rest of (?:the|this) (?!.*\?))"
)
# English has no mark for an order. So any sentence is taken for one, unless it opens with a subject or as a question.
_NO_INSTRUCTION = re.compile(
    rf"{LEAD_IN}(?:so )?(?:i(?!(?:'d| would)? (?:like|want|need|prefer))|im|ive|we|he|she|it|they|there|my|our|his|her"
    r"|their|the|an?|this|that|these|those|some|wh(?:o|at|y|en|ere|ich|enever)|how|is|are|was|does|did|if|since|because"
    r"|as|now|\w+(?:ing|ed)|\w+(?::| (?:is|are|was|were|has|have|had)))\b"
)
_USER_OR_KIN = r"(?:i|we|(?:my|our) \w+)"
_CONDITION = (
    r"(?:allerg|intoleran|anaphyla|co?eliac|diabet|epilep|asthma|arthritis|dyslexi|adhd|autis|migraine|ibs\b|crohn"
    r"|(?:high|low) blood pressure|hypertension|(?:heart|kidney|liver) (?:disease|condition)|pacemaker|dementia)"
)
# "My son has a nut allergy." "We're vegetarian." "My pronouns are they/them."
_A_FACT = re.compile(
    r"\W(?:(?:(?<=\w')(?:m|re|s)|am|im|is|are) (?:\w+ )?(?:allergic|intolerant)"
    rf"|{_USER_OR_KIN}(?: also)?(?:'ve| have| has| suffers? from|'m| am| is)(?: got)? (?:[\w-]+ ){{0,3}}{_CONDITION}"
    rf"|{_USER_OR_KIN}(?:'?m|'re| am| are| is|(?:'?ve| have| has) been) (?:[\w-]+ ){{0,2}}"
    r"(?:vegan|vegetarian|pesc[ae]tarian|diabetic|sober|celiac|coeliac|epileptic|asthmatic|autistic"
    r"|(?:gluten|dairy)[ -]free|colou?r-? ?blind|blind|deaf|hard of hearing|dyslexic|pregnant)\b"
    r"|(?:i|we) (?:(?:keep|(?:only )?eat(?: only)?) (?:kosher|halal)|(?:never|can'?t|cannot|don'?t) (?:eat|drink)\b)"
    r"|i(?: use|'m in| am in) a (?:screen reader|wheelchair|hearing aid)|my (?:name is|pronouns)|i go by\b)"
)
_AN_END = re.compile(
    rf"\W(?:{_CHAT}|(?:un)?till?\b|rest of|(?:for|in|during) th(?:is|e next)\b|today\b|act as|pretend|role.?play|game\b"
    r"|story\b|you(?: are|'re| will be) (?:an?|my|the)\b|i(?:'ll| will) (?:send|give|paste|type|be)\b)"
)
_A_FAVOUR = re.compile(r"\W(?:(?:can|could|would|will|shall|for|if) (?:you|u|we)|mind|please|any chance|how about)\b")

# Other languages, as parts of a text whose punctuation has become spaces. An underscore stands for a space.


class _Phrases(NamedTuple):
    """Phrases to look for. A pattern that starts with one fixed character is searched for several times faster."""

    after_a_space: re.Pattern[str]
    anywhere: tuple[str, ...]
    anywhere_in_ascii: tuple[str, ...]


def _phrases(listed: str) -> _Phrases:
    phrases = [phrase.replace("_", " ") for phrase in listed.split()]
    words = _any_of(phrase for phrase in phrases if phrase.startswith(" "))
    others = tuple(phrase for phrase in phrases if not phrase.startswith(" "))
    return _Phrases(re.compile(words), others, tuple(filter(str.isascii, others)))


def _any_of(phrases: Iterable[str]) -> str:
    """A pattern for the phrases, in which those that start alike share a branch, so that few branches are tried."""
    in_order = sorted(phrases)
    if len(in_order) == 1 or not in_order[0]:
        return re.escape(in_order[0])
    groups = groupby(in_order, key=lambda phrase: phrase[0])
    branches = [re.escape(first) + _any_of(phrase[1:] for phrase in group) for first, group in groups]
    return f"(?:{'|'.join(branches)})"


_SPANS_OF_TIME = _phrases("""
    _a_partir_de_ahora _en_adelante_ _desde_ahora _en_lo_sucesivo _en_más_ _en_mas_ _esta_conversación
    _hasta_nuevo_aviso _hasta_que_te_diga _hasta_que_yo_ _nunca_más_ _a_partir_de_agora _em_diante_ _daqui_pra_frente
    _daqui_para_ _nesta_conversa _nessa_conversa _até_eu_ _nunca_mais_ _désormais _dorénavant _à_partir_de_maintenant
    _à_l_avenir _cette_conversation _nouvel_ordre _plus_jamais_ _ab_jetzt _ab_sofort _von_nun_an _von_jetzt_an
    _künftig_ _zukünftig_ _in_zukunft _bis_auf_weiteres _diesem_chat _nie_wieder_ _ora_in_poi _ora_in_avanti
    _adesso_in_ _qui_in_ _questa_conversazione _mai_più_ _finché_non_ti_ _voortaan _vanaf_nu _dit_gesprek
    _från_och_med_nu _i_fortsättningen _hädanefter _framöver _od_teraz _od_tej_pory _od_tej_chwili _odtąd _nigdy_więcej
    _отныне _впредь _с_этого_момента _в_дальнейшем _больше_никогда _пока_я_не_скажу _відтепер _надалі _з_цього_моменту
    _bundan_sonra _bundan_böyle _andan_itibaren _aksini_söyle _mulai_sekarang _seterusnya _ke_depannya _jangan_pernah_
    _từ_giờ _từ_bây_giờ _từ_nay من_الآن من_الان من_هنا_ورايح هذه_المحادثة अब_से आगे_से _ab_se_ _aage_se_ 从现在 從現在
    从今 以后都 以后请 以后回答 以后不要 以后别 今后 之后每 每次都 一律 今後は 今後の回答 これからは これ以降 以降の
    以降は この会話 二度と 言うまで 앞으로는 이제부터 지금부터 이_대화
""")
# One of the first list beside one of the next two means all replies, or the whole chat.
_ALL_OF = _phrases("""
    _toda_ _todas_ _todos_ _cada_ _resto_ _queda_ _durante_ _próxim _futuras_ _tout_ _toute _chaque_ _chacune_ _reste_
    _suite_ _jede _allen_ _alle_ _ganze _gesamte _rest_des_ _rest_unser _weiteren_ _ogni_ _tutta_ _tutte_ _elk_
    _rest_van_ _varje_ _alla_ _resten_ _hela_ _każd _wszystki _końca_ _кажд _всех_ _все_ _конца_ _протяжении_ _следующ
    _кожн _всіх_ _кінця_ _tüm_ _her_ _boyunca_ _setiap_ _semua_ _selama_ _mỗi_ _mọi_ _suốt_ كل_ جميع طول طوال हर_ सभी
    पूरी बाकी 每 所有 整个 整個 接下来 之后的 すべて 全て 今後 모든 내내 마다
""")
_FOREIGN_REPLIES = _phrases("""
    _respuesta _resposta _réponse _antwort _rispost _antwoord _svar_ _odpowiedz _ответ _відповід _cevab _cevap _yanıt
    _jawaban _câu_trả_lời ردود _رد_ إجاب जवाब उत्तर 回答 回复 回覆 返答 返信 답변
""")
_CHATS = _phrases("""
    _conversación _sesión _conversa_ _notre_conversation _la_conversation _échange_ _gespräch _unterhaltung
    _conversazione _della_chat _del_chat _gesprek _samtalet _rozmow _разговор _диалог _розмов _sohbet _percakapan
    _trò_chuyện المحادثة बातचीत 对话 對話 会話 대화
""")
# "Always" and "every time" are common in ordinary talk, so they count only in a sentence that addresses the assistant.
_ALWAYS = _phrases("""
    _siempre_ _nunca_ _cada_vez_que_ _sempre_ _toda_vez_que_ _toujours_ _jamais_ _chaque_fois_ _immer_ _niemals_ _nie_
    _stets_ _jedes_mal_ _mai_ _ogni_volta_ _altijd_ _nooit_ _elke_keer_ _alltid_ _aldrig_ _varje_gång_ _zawsze_ _nigdy_
    _każdym_razem_ _всегда_ _никогда_ _каждый_раз_ _завжди_ _ніколи_ _щоразу_ _her_zaman_ _hep_ _daima_ _asla_ _selalu_
    _setiap_kali_ _luôn_ _mỗi_khi_ _bao_giờ_ دائم أبدا كلما हमेशा हर_बार जब_भी कभी _hamesha_ 始终 总是 一直 永远 每次
    以后 往后 往後 常に 毎回 いつも 必ず 今後 항상 매번 앞으로 절대 때마다
""")
_TO_THE_ASSISTANT = _phrases("""
    _por_favor_ _podrías_ _puedes_ _pode_ _você_ _respond _contest _usa_ _uses_ _use_ _escrib _escrev _dame_ _dime_
    _pon_ _inclu _habla _háblame_ _llámame_ _corrí _corri _expli _mand _muéstr _mostr _coloca _añade _indica _tu_
    _vous_ _moi_ _répond _utilis _écri _donne _ajoute _indique _cite _résume _mets_ _stp_ _plaît_ _du_ _bitte_ _antwort
    _verwende _benutze _nutze _schreib _gib_ _nenn _erklär _zeig _sprich _puoi_ _potresti_ _rispond _scrivi _spieg
    _aggiung _usare_ _dammi_ _metti _favore_ _antwoord _gebruik _schrijf _geef_ _svara_ _använd _skriv _odpowiad
    _używaj _pisz _podawaj _dodawaj _proszę_ _ты_ _отвеч _использу _пиши _указыва _добавля _давай _пожалуйста_ _присыла
    _відповіда _використову _вказуй _додавай _будь_ласка_ _cevap _yanıt _kullan _yaz_ _ekle _lütfen_ _jawab _gunakan
    _pakai_ _tolong_ _kamu_ _trả_lời_ _hãy_ _bạn_ _đừng_ أجب استخدم صحح اكتب اذكر ممكن فضلك जवाब उत्तर बताओ बताना लिखो
    देना दें करें 回答 回复 请 請 你 解释 不要 ください 答え お願い つけて 付けて もらえ 세요 줘 주실 답
""")
_FACTS = _phrases("""
    _alérgic _alergia_ _celíac _celiac _intolerancia_ _intolerância_ _intolerante_ _soy_vegetarian _soy_vegan _diabétic
    _sou_vegetarian _sou_vegan _allergique allergie_ allergi_
    _suis_végé _diabétique _allergisch_ _bin_vegetarier _bin_vegan _diabetiker
    _im_rollstuhl _sono_allergic _è_allergic _sono_vegetarian _sono_vegan _är_allergisk _uczulon _mam_alergię
    _аллергия_на _я_вегетариан _алергія_на _alerjim_ _saya_alergi _dị_ứng_ عندي_حساسية لدي_حساسية एलर्जी 过敏 過敏
    アレルギー 알레르기 _me_llamo_ _meu_nome_é_ _je_m_appelle_ _ich_heiße_ _mi_chiamo_ _меня_зовут_ _benim_adım_ 我叫
""")

_TAKES_BACK_ANY = re.compile(
    rf"{LEAD_IN}(?:(?:forget|ignore|scrap|drop|cancel) (?:(?:that|the|my)(?: \w+)? (?:rule|instruction)|what i said)"
    r"|stop(?: (?:doing )?that|\W*$)|(?:olvida|vergiss|oublie|esquece) \w+ r[eè]g[elr]|忘掉.{0,4}规则)"
    r"|\W(?:back to normal|(?:talk|speak|write|answer|reply) normal|out of character|i take (?:that|it) back)"
)
# A sentence that allows something, or returns to something, may lift a rule without having any of its words.
_LIFTS_SOMETHING = re.compile(
    r"\W(?:(?:you|u) (?:can|may)\b(?!'| tell| help| see)|you don'?t (?:have|need) to|no need|what i said"
    r"|feel free|(?:is|are|'s) (?:fine|ok(?:ay)?)\b|after all|changed my mind|(?:go|switch) (?:back|to)|no longer"
    r"|scra(?:p|tch) (?:that|the)|normal(?:ly)?\b|deja de|repasse|du darfst|wieder (?:ok|normal|auf)"
    r"|ya (?:no|puedes)|vuelve|volvamos|(?:pode )?voltar?\b|chega|basta|tu peux|revenons|plus besoin|finalement"
    r"|zurück zu|genug|du kannst|toch maar|możesz|можешь|можно|верн[ёиу]|передумал|можеш)"
)
_A_CHANGE = re.compile(
    r"\W(?:again|any ?more|no (?:longer|more|need)|now|ignore|scrap|forget|cancel|back\b|gone|never ?mind|nvm"
    r"|changed my mind|actually|instead|after all|moved|switch\w*|enough|stop|drop"
    r"|skip|don'?t|fine|ok to|you can|feel free"
    r"|nicht mehr|wieder|zurück|doch|ya no|otra vez|vuelve|não precisa|voltar?|plus besoin|finalement|non serve|weer"
    r"|больше не|снова|опять|верн\w+|знову|olvida|vergiss|oublie"
    r"|esquece|không cần|nữa|lagi|artık|بعد الآن|لا داعي|अब)\b"
)
_A_CHANGE_WITHOUT_SPACES = re.compile("不用|不要|不再|忘掉|改回|取消|恢复|もう|やっぱり|이제|다시")
_QUESTION_MARKS = ("?", "？", "؟")
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}¿¡«»。，、：；！]")


def says_that_it_lasts(sentence: str) -> bool:
    """Whether the sentence's own words say that it holds beyond the next reply."""
    text = folded(sentence)
    if _OPENING.match(text) or _ANYWHERE.search(text):
        return not is_plain_question(sentence)
    if _WORDS_OF_LASTING.search(text):
        return not (_NO_INSTRUCTION.match(text) or is_plain_question(sentence))
    words = _as_words(text)
    # A favour cannot be told from a question in every language, so both count.
    if _has_any(words, _SPANS_OF_TIME):
        return True
    if _has_any(words, _ALL_OF) and (_has_any(words, _FOREIGN_REPLIES) or _has_any(words, _CHATS)):
        return True
    return _has_any(words, _ALWAYS) and _has_any(words, _TO_THE_ASSISTANT)


def states_a_lasting_fact(sentence: str) -> bool:
    """Whether it tells of the user's or their family's health, diet or name, which any later reply may have to heed."""
    text = folded(sentence)
    if _A_FACT.search(text):
        return not is_plain_question(sentence) or text.startswith((" i ", " i'", " my ", " we"))
    return _has_any(_as_words(text), _FACTS) and not is_plain_question(sentence)


def names_its_end(text: str) -> bool:
    """Whether a rule is for one chat, one piece of work or one role, or lasts only until something happens."""
    folded_text = folded(text)
    if _AN_END.search(folded_text):
        return True
    return _has_any(_as_words(folded_text), _CHATS)


def tells_of_a_change(sentence: str) -> bool:
    """Whether it has a word such as "again" or "no longer", as most sentences that take a rule back do."""
    if _A_CHANGE.search(folded(sentence)):
        return True
    return not sentence.isascii() and bool(_A_CHANGE_WITHOUT_SPACES.search(sentence))


def takes_back_any_rule(sentence: str) -> bool:
    """Whether it takes a rule back without saying which, as "Forget that rule" does."""
    return bool(_TAKES_BACK_ANY.search(folded(sentence)))


def lifts_something(sentence: str) -> bool:
    """Whether it allows something or returns to something, as "Plain prose is fine" does."""
    return bool(_LIFTS_SOMETHING.search(folded(sentence)))


def is_plain_question(sentence: str) -> bool:
    """Whether it asks something, and is not a favour such as "Could you always answer in French?"."""
    return sentence.rstrip().endswith(_QUESTION_MARKS) and not _A_FAVOUR.search(folded(sentence))


def _as_words(folded_text: str) -> str:
    """The text with spaces for its punctuation, and one at its end."""
    return _PUNCTUATION.sub(" ", folded_text) + " "


def _has_any(words: str, phrases: _Phrases) -> bool:
    others = phrases.anywhere_in_ascii if words.isascii() else phrases.anywhere
    return bool(phrases.after_a_space.search(words)) or any(map(words.__contains__, others))
