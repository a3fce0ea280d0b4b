"""No text, in any language or mixture of languages, makes a request fail."""

import pytest
import Stemmer
from hypothesis import given, settings
from hypothesis import strategies as st

from mosaic.search.terms import terms
from tests.compiler.chats import accepted, chat, reply, small_talk, text, user

# Each opens with enough of its language's commonest words to be recognized.
SENTENCES = {
    "arabic": "أين وضعت مفاتيح السيارة الجديدة",
    "armenian": "Որտեղ են իմ մեքենայի բանալիները",
    "basque": "Non daude nire autoaren giltzak",
    "catalan": "Tinc molt temps amb la meva germana",
    "czech": "Kde je můj nový řidičský průkaz",
    "danish": "Hvad har jeg gjort af nøglerne",
    "dutch": "Waar zijn mijn sleutels van het huis",
    "english": "Where are the keys of my new car",
    "esperanto": "Kie estas la ŝlosiloj de mia aŭto",
    "estonian": "Kus on minu uue auto võtmed",
    "finnish": "Missä ovat minun autoni avaimet",
    "french": "Où sont les clés de ma voiture",
    "german": "Wo sind meine Schlüssel für die Straße",
    "greek": "Πού είναι τα κλειδιά του αυτοκινήτου",
    "hindi": "मेरी गाड़ी की चाबियाँ कहाँ हैं",
    "hungarian": "Hol van az én új kulcsom",
    "indonesian": "Saya tidak menemukan kunci yang baru",
    "irish": "Cá bhfuil eochracha mo ghluaisteáin",
    "italian": "Dove sono le chiavi della mia macchina",
    "lithuanian": "Kur yra mano automobilio rakteliai",
    "nepali": "मेरो गाडीका साँचोहरू कहाँ छन्",
    "norwegian": "Hva har jeg gjort av nøklene",
    "persian": "کلیدهای ماشین من کجا هستند",
    "polish": "Gdzie jest mój klucz do łodzi",
    "portuguese": "Onde estão minhas chaves não sei",
    "romanian": "Unde sunt cheile și mașina mea",
    "russian": "Где ключи от моей новой машины",
    "serbian": "Где су кључеви мојих кола",
    "sesotho": "Dinotlolo tsa koloi ya ka di kae",
    "spanish": "Dónde está mi llave del camión",
    "swedish": "Vad har jag gjort med mina nycklar",
    "tamil": "என் வண்டியின் சாவிகள் எங்கே",
    "turkish": "Benim için bu çok önemli değil İstanbul ışığı",
    "yiddish": "װוּ זײַנען מײַנע שליסלען",
}
STEMMED = sorted(set(SENTENCES) & set(Stemmer.algorithms()))
BORROWED = ["started", "updated", "building", "config", "sandwich", "delivery", "iiiiiii", "Hawaii", "mx500"]
FOREIGN_WORDS = sorted({word for sentence in SENTENCES.values() for word in sentence.split()})


def mixed_into(sentence):
    """The sentence, followed by words of other languages, and by made-up ones in its own letters and in English's."""
    made_up = st.text(sorted(set(sentence + "bcdgiy") - {" "}), min_size=1, max_size=12)
    words = st.sampled_from(BORROWED) | st.sampled_from(FOREIGN_WORDS) | made_up
    return st.lists(words, min_size=10, max_size=40).map(lambda drawn: " ".join([sentence, *drawn]))


@pytest.mark.parametrize("language", STEMMED)
@settings(max_examples=6)
@given(data=st.data())
def test_mixed_language_text_compiles(language, data):
    old, question = (data.draw(mixed_into(SENTENCES[language])) for _ in range(2))
    context = chat(user(old), reply(" ".join([SENTENCES[language], *BORROWED])), *small_talk(30), user(question))
    prompt = accepted(context.compile(limit=700))
    assert "cut by the budget" in {item.fate for item in prompt.report.items}
    assert prompt.messages[-1].content.endswith(question)


def test_an_english_word_in_a_turkish_message_is_recalled():
    fact = "Bu proje için sunucu started yazıyor ve çok yavaş."
    context = chat(*small_talk(40), user(fact), reply("Tamam."), *small_talk(200))
    assert fact in text(accepted(context.compile(limit=600, question="Bu sunucu ne için started yazıyordu?")))


@pytest.mark.parametrize(("one", "other"), [("allergy", "allergic"), ("delivery", "deliver")])
def test_forms_that_differ_by_a_final_y_meet(one, other):
    assert terms(one) == terms(other)
