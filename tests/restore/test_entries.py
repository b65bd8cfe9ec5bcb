from logkeel.restore.entries import documents, entry, sentence

WORDING = {"short": "{names:#} are short on broker {broker}: {names:2}."}


def test_a_list_is_counted_and_cut_short_in_the_sentence_and_whole_in_json():
    short = entry("short", names=iter(["a-0", "{b}-1", "c-2"]), broker=3)
    text = sentence(short, WORDING)
    assert text.startswith("3 are short on broker 3: a-0, {b}-1") and "c-2" not in text
    assert documents([short], WORDING) == [
        {"code": "short", "names": ("a-0", "{b}-1", "c-2"), "broker": 3, "text": text}
    ]
