import pytest

from logkeel.base.decoding import decode_text, line_of

FORMS = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]


@pytest.mark.parametrize(("mark", "encoding"), FORMS)
def test_text_is_the_same_however_it_was_saved(mark, encoding):
    assert decode_text(f"{mark}é😀\r\n".encode(encoding)) == "é😀\r\n"


@pytest.mark.parametrize(("mark", "encoding"), FORMS)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_character_that_is_cut_off_is_found_by_line(mark, encoding, end):
    with pytest.raises(UnicodeDecodeError) as caught:
        decode_text(f"{mark}\u010a{end}{end}é".encode(encoding)[:-1])  # U+010A holds the byte of LF
    assert line_of(caught.value) == 3
