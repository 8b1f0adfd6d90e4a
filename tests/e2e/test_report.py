import pytest

from dagster_lakechecks import rules
from tests.audit.stories import set_extra_info
from tests.support import table

HOSTILE = '"></td></style><img src="x.png"><script>document.title="run"</script>{{7*7}}' + "W" * 80


@pytest.mark.e2e
def test_the_report_loads_nothing_fits_a_phone_and_shows_text_as_text(
    lake, lake_options, page, tmp_path
):
    name = ("main", "<b>t")
    rows = table(n=[1, 2, 3], **{HOSTILE: [HOSTILE] * 3}, **{f"c{i}": [i] * 3 for i in range(20)})
    checks = [
        rules.expression("<i>flag", "n != 1", action="flag", label=HOSTILE, reason=HOSTILE),
        rules.expression("<u>aside", "n != 2", action="quarantine", label="a\u202eb"),
    ]
    lake.write(name, rows, checks=checks)
    unstamped = lake.write("other", rows, author=HOSTILE, message=HOSTILE).snapshot_id
    set_extra_info(lake_options["path"], unstamped, None)
    lake.write(name, rows, mode="append")
    lake.report(out := tmp_path / "report.html")

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(out.as_uri(), wait_until="networkidle")
    assert requests == [out.as_uri()]
    assert page.locator("img, script, u, link").count() == 0
    for selector in ("#failing h4", "#failing td:nth-child(2)", "#quarantine td:nth-child(2)"):
        assert HOSTILE in page.locator(selector).first.inner_text()
    assert page.locator("#failing td").nth(1).get_attribute("data-name") == HOSTILE
    assert page.locator("#ungated").inner_text().count(HOSTILE) == 2
    assert r"a\u202eb" in page.locator("#rules").inner_text()
    assert page.locator("#failing svg").is_visible()
    for media, width in (("screen", 375), ("screen", 1200), ("print", 680)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
