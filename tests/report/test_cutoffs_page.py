"""The section on cutoffs, in a real browser."""

import daskforest
from tests.helpers import make_table
from tests.report.pages import chart, column, opened


def test_on_a_phone_the_cutoffs_stay_a_table_and_the_event_stays_text(browser, tmp_path):
    event = "<b>R&amp;D</b>"
    rows = make_table(900).replace({"y": {"c0": event}})
    options = {"event": event, "calibrate": True, "threshold": 0.25, "n_estimators": 10}
    run = daskforest.train(rows[:600], "y", validation=rows[600:], out=tmp_path / "run", **options)
    daskforest.evaluate(run, rows[600:], out=tmp_path / "judged")
    table = run.summary["validation"]["cutoffs"]
    for folder, name in (("run", "cutoffs-table"), ("judged", "cutoffs-table-1")):
        with opened(browser, tmp_path / folder / "report.html", width=390) as page:
            assert f"The event is y = {event}." in page.text_content("#cutoffs")
            assert [float(cell.split()[0]) for cell in column(page, name)] == table["cutoff"]
            assert list(map(int, column(page, name, 2))) == table["rows"]
            assert "Chance" in chart(page, "Precision and recall").text_content()
            assert page.locator("#cutoffs .stacked").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
