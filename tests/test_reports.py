from pathlib import Path

import polars as pl
import pytest

import twinrec
from twinrec.experiments.page import Table
from twinrec.experiments.writing import latex, markdown

MARKUP = "<img src=x onerror=\"document.title='run'\"></li><script>document.title='run'</script>"


def opened(browser, path, width):
    """The page, after checking that it fits the width and loads nothing from outside."""
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := Path(path).resolve().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


def test_a_comparison_leads_with_the_answer_on_a_phone_and_in_print(browser, planted):
    found = twinrec.compare(planted, "twincl", out="out", dim=8)
    page = opened(browser, found.report, 360)
    assert page.inner_text("h1").startswith("twincl is best")
    assert "more than noise" in page.inner_text("h1")
    assert page.locator("h1").bounding_box()["y"] < 100
    assert page.locator("img").count() == len(list(Path("out").glob("*.svg"))) == 4
    page.set_viewport_size({"width": 700, "height": 800})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_a_models_page_shows_ids_and_titles_as_text(browser, planted, cli):
    log = planted.with_columns(pl.col("user_id") + MARKUP)
    titles = pl.DataFrame({"item_id": log["item_id"].unique(), "title": MARKUP})
    twinrec.fit(log, "twincl", items=titles, dim=8, out="model")
    assert cli("report", "model", "--users", 2).status == 0
    page = opened(browser, "model/report.html", 360)
    assert page.title() == "twinrec model report"
    assert page.locator(".sample h3").first.inner_text().endswith(MARKUP)
    assert page.locator(".sample ol li").all_inner_texts() == [MARKUP] * 20
    assert page.locator("img").count() == 4
    assert {path.stem for path in Path("model/report-files").iterdir()} == {
        "accuracy", "activity", "popularity", "search", "loss"
    }  # fmt: skip


def test_a_model_that_held_nothing_out_says_so_until_it_has_a_test_log(planted):
    train, test = twinrec.split(twinrec.read(planted))
    model = twinrec.fit(train, "mf", epochs=6, dim=8)
    assert model.summary["losses"][0] == pytest.approx(0.693, abs=0.005)  # BPR starts at log 2.
    assert model.summary["losses"][5] < 0.68
    assert "is not measured" in twinrec.report(model, "page.html").read_text()
    recall = model.evaluate(test)["recall@20"]
    assert f"finds {recall:.1%}" in twinrec.report(model, "page.html", test=test).read_text()


def test_never_replaces_a_users_page(model, write):
    with pytest.raises(twinrec.TwinrecError, match=r"must be a new \.html file"):
        twinrec.report(model, write("mine", "index.html"))


def test_tables_escape_their_text():
    table = Table("t", "", ["a_b", "%"], [["x|y", r"\z & 1"]], [(0, 1)])
    assert r"| x\|y | **\\z & 1** |" in markdown(table, "")
    assert r"a\_b & \% \\" in latex(table, "")
    assert r"\textbf{\textbackslash{}z \& 1}" in latex(table, "")


def test_autos_page_lists_its_candidates(planted):
    page = twinrec.report(twinrec.fit(planted, budget="2s"), "page.html").read_text()
    assert "the first settings" in page
