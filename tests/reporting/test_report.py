import re
from dataclasses import replace

from fedmm.assembly.dataset import load_data
from fedmm.commands.complete import complete
from fedmm.data.splits import load_splits
from fedmm.reporting.gallery import sample_cards

HOSTILE = "<script>alert(1)</script> [/bold] $\\oops{$"


def test_the_page_is_self_contained_and_keeps_text_as_text(lab, monkeypatch):
    def renamed(source, *rest):
        splits = load_splits(source, *rest)
        train = [row.with_value("text", (HOSTILE,)) for row in splits.train]
        return replace(splits, class_names=[HOSTILE, "$\\oops{$", "c"], train=train)

    monkeypatch.setattr("fedmm.assembly.dataset.load_splits", renamed)
    run = lab.train(
        "missing={ratio: 0.5, test_ratio: 0.5}", "data.val_fraction=0.2", *lab.diffusion(), *lab.scribe()
    )
    page, examples = ((run.folder / name).read_text() for name in ("report.html", "examples.html"))
    for each in (page, examples):
        assert "<script" not in each and "&lt;script&gt;alert(1)" in each
        sources = re.findall(r'(?:src|href)="([^"]*)"', each)
        assert all(source.startswith(("data:", "#", "report.html", "examples.html")) for source in sources)
    assert page.count("data:image/svg+xml") == 4
    assert f"{run.results['metrics']['text_only_accuracy']:.1%}" in page
    assert "Filled images" in examples and "Filled texts" in examples


def test_complete_shows_its_failures(lab, capsys):
    complete(lab.config("missing.ratio=0.5", *lab.scribe(), "completion.text.flawed_attempts=1"))
    for shown in ((lab.folder / "run/report.html").read_text(), capsys.readouterr().out):
        assert "6 text gap(s) got a masked placeholder: smudged." in shown


def test_a_card_holds_what_was_present_made_and_hidden(lab):
    settings = ["missing={ratio: 1, test_ratio: 1, image_share: 0}", *lab.scribe()]
    splits, completion = load_data(lab.config(*settings)).splits, lab.complete(*settings)
    cards = sample_cards(splits, completion)["Filled texts"]
    assert [card.place == "test row" for card in cards].count(True) == 6 and len(cards) == 12
    hidden = {row.id: row.texts[0] for row in splits.train + splits.test}
    pairs = {(row.texts[0], hidden[row.id]) for *_, row in completion.after.located_rows()}
    assert all(card.present.picture and (card.made.text, card.original.text) in pairs for card in cards)
