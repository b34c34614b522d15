"""The page on paper, with a browser's defaults: A4, and no backgrounds."""

import pytest
from support import cases
from support.call_logs import write

pdfium = pytest.importorskip("pypdfium2")
FIRST_TOKEN, GENERATION = (0xE6, 0x9F, 0x00), (0x2F, 0x7F, 0xD0)


def printed(reader):
    """The text, and how many pixels of the first sheet have each colour of a phase."""
    sheets = pdfium.PdfDocument(reader.page.pdf(format="A4"))
    pixels = sheets[0].render(rev_byteorder=True).to_numpy()[..., :3]
    text = " ".join(" ".join(sheet.get_textpage().get_text_bounded().split()) for sheet in sheets)
    return text, [int((pixels == colour).all(axis=-1).sum()) for colour in (FIRST_TOKEN, GENERATION)]


def test_paper_has_the_verdict_the_speeds_the_plots_the_bars_and_their_key(show, tmp_path):
    figures = {"tokenpace.decode_speed": 123.0, "tokenpace.throughput": 87.6, "tokenpace.generation_time": 1.0}
    reader = show("saved", write(tmp_path / "calls.jsonl", [cases.call(1.0, "token") | figures] * 40), "--ttft", "2s")
    reader.traces("Decode speed, tok/s")
    text, _ = printed(reader)
    assert all(words in text for words in ("Objective met", "Decode tok/s P05", "123", "87.6", "18:00:30"))

    reader.go(tab="calls")
    text, areas = printed(reader)
    # A colour key alone has about 40 pixels.
    assert text.count("123") == 40 and min(areas) > 500

    reader.open("Calls", "small")
    text, areas = printed(reader)
    assert "123 tok/s" in text and "Other attributes" in text and min(areas) > 500
