"""The page in Chromium and Firefox, on a laptop and a phone, in light and dark."""

import os
import re
import shlex
import shutil

import pytest
from playwright.sync_api import expect

from gpu_blur import filter_images, score, write_report
from gpu_blur.destinations.selection import Selection
from gpu_blur.results.stored import StoredResults
from tests.support.browsers import reviewing
from tests.support.commands import wait_until
from tests.support.containers import img2dataset_parquet, plain_tar
from tests.support.photos import (
    blurred,
    blurred_jpeg,
    encoded,
    photo,
    sharp_jpeg,
    small_jpegs,
    write,
)

MARKUP = "<img src=x onerror=alert(1)>.jpg"
LONG = "a-name-so-long-that-it-cannot-fit-on-any-card-0042.jpg"
BLURRED = 75
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    top = tmp_path_factory.mktemp("review")
    folder, out = top / "in", top / "it's $(out)"
    for number in range(BLURRED - 4):
        write(folder / f"many/{number:03}.jpg", blurred_jpeg(128))
    for number in range(300):
        write(folder / f"sharp/{number:03}.jpg", sharp_jpeg(128))
    for number in range(7):
        write(folder / f"bad/{number}.png", encoded(photo().resize((number + 1, 9)), "PNG"))
    write(
        folder / "big.jpg", encoded(blurred(photo("motorcycle_left.png"), 2).resize((3000, 2000)))
    )
    write(folder / LONG, blurred_jpeg())
    write(folder / LONG.replace("jpg", "CR2"), b"It follows its JPEG.")
    plain_tar(
        folder / "a.tar",
        {"=1+1.jpg": blurred_jpeg(), "</script>.jpg": sharp_jpeg(), MARKUP: b"junk"},
    )
    img2dataset_parquet(folder / "b.parquet", list(small_jpegs(1)))
    score(folder, out)
    write_report(out, top / "report.html")
    return out


@pytest.fixture(scope="module")
def address(out):
    with reviewing(out) as (own, _):
        yield own


@pytest.fixture(params=["review", "report"])
def opened(request, page, out, address):
    (out / "_gpu_blur_marks.csv").write_text("path,member,label,scored_as\n")
    page.is_report = request.param == "report"
    page.goto((out.parent / "report.html").as_uri() if page.is_report else address)
    expect(page.locator("#blurred-count")).to_have_text(str(BLURRED))
    expect(page.locator(".card").first).to_be_attached()
    return page


def narrow(page, total, **fields):
    for name, value in fields.items():
        field = page.locator(f"#query [name={name}]")
        field.fill(value) if name in ("name", "folder") else field.select_option(value)
    page.evaluate("clearTimeout(typing), narrow()")  # with no pause for more typing
    expect(page.locator("#total")).to_have_text(f"{total} images")
    page.evaluate("document.activeElement.blur()")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    page.evaluate("pending")


def marked(page):
    return page.eval_on_selector_all(
        ".card[data-mark]", "all => all.map(card => card.title.split('/').pop())"
    )


def download(page, folder):
    browser = page.context.browser
    if browser.browser_type.name == "chromium":
        with page.expect_download() as started:
            page.click("#download")
        started.value.save_as(path := folder / started.value.suggested_filename)
        return path
    page.click("#download")  # Firefox sends no event for it.
    (path,) = wait_until(
        lambda: [own for own in browser.downloads.glob("*.csv") if own.stat().st_size], 20
    )
    return shutil.move(path, folder / path.name)


def width_of(page, selector):
    return page.locator(selector).bounding_box()["width"]


def test_keys_mark_only_what_is_seen_and_tabs_agree(opened):
    page = opened
    narrow(
        page,
        BLURRED - 4,
        folder=page.evaluate("data.folders.find(([name]) => name.endsWith('many'))[0]"),
        sort="name",
        verdict="",
    )
    page.locator(".card").first.hover()
    page.locator(".card").first.focus()
    page.mouse.wheel(0, 900)
    expect(page.locator(".card").first).not_to_be_in_viewport()
    press(page, "s")
    assert "000.jpg" not in marked(page)
    press(page, "Control+z")

    page.locator(".card").first.click()
    press(page, "ArrowRight", "ArrowRight", "Escape", "s")
    assert marked(page) == ["002.jpg"]
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator(".card[data-mark]")).to_have_count(1)
    other.locator(".card").nth(5).focus()
    other.locator(".card").nth(5).evaluate("card => card.scrollIntoView({block: 'center'})")
    press(other, "s")
    other.close()
    page.bring_to_front()
    press(page, "ArrowLeft", "Shift+ArrowLeft", "s")
    assert marked(page) == ["000.jpg", "001.jpg", "002.jpg", "005.jpg"]
    press(page, "a", "b")
    expect(page.locator("#mark-count")).to_have_text(str(BLURRED - 4))  # more than have been loaded
    press(page, "Control+z")
    expect(page.locator("#blurred-count")).to_have_text(str(BLURRED - 4))
    page.locator("#by-folder summary").click()
    expect(page.locator("#folders tr", has_text="/many").locator("td").nth(2)).to_have_text("67")


def test_every_flagged_image_is_there_and_the_page_fits(opened, browser):
    page = opened
    page.locator("#end").scroll_into_view_if_needed()
    expect(page.locator(".card.blurred")).to_have_count(BLURRED - page.is_report)  # less the RAW
    if page.is_report:
        assert re.search(
            "74 of the 75 blurred.* of the 302 sharp.*gpu-blur review", page.inner_text("#left-out")
        )
    page.evaluate("document.querySelectorAll('details').forEach(own => own.open = true)")
    assert all(
        re.search(rf"bad/{n}.png \(.*\b{n + 1}", page.inner_text("#causes")) for n in range(7)
    )
    assert MARKUP in page.inner_text("#causes") and not page.locator("img[src=x]").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    is_light = (
        page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    )
    assert is_light == (browser.scheme == "light")

    narrow(page, 1, name="0042.JPG")
    end_is_shown = """span => {
        const range = new Range(), text = span.firstChild.firstChild;
        range.setStart(text, text.length - 8), range.setEnd(text, text.length);
        const [end, box] = [range, span].map(own => own.getBoundingClientRect());
        return end.left >= box.left && end.right <= box.right + 1 && span.scrollWidth > box.width;
    }"""
    assert page.eval_on_selector(".card span", end_is_shown)
    if not page.is_report:
        narrow(page, 1, verdict="", name="b.parquet")
        expect(page.locator(".card span")).to_have_text("b.parquet \u203a row 0")
        narrow(page, 7, name="", status="too_small")


def test_the_viewer_shows_real_pixels(opened):
    page = opened
    narrow(page, 1, verdict="", name="big.jpg")
    press(page, "ArrowDown", "Enter")
    expect(page.locator("#viewer-scale")).not_to_be_empty()
    natural = page.evaluate("byId('large').naturalWidth")
    assert 380 < width_of(page, "#large") <= natural and (
        natural > 900 or page.is_report or width_of(page, "#stage") < 400
    )
    assert re.search(
        r"(defocus|motion) · [\d.]+ px of blur · 3000", page.inner_text("#viewer-facts")
    )
    assert page.evaluate("viewer.card.is_sampled") is False
    page.evaluate("viewer.card.is_sampled = true; showFacts()")
    expect(page.locator("#viewer-facts")).to_contain_text("judged from bands")
    expect(page.locator("#map")).to_be_hidden()
    press(page, "m")
    expect(page.locator("#map")).to_be_visible()
    assert page.evaluate("getComputedStyle(byId('large')).filter") == "grayscale(1)"
    press(page, "z")
    expect(page.locator("#viewer-scale")).to_contain_text("at 100%")
    if page.is_report:
        expect(page.locator("#crop-box")).to_be_visible()
        assert width_of(page, "#crop") == pytest.approx(320, abs=1)
    else:
        assert width_of(page, "#large") == page.evaluate("byId('large').naturalWidth") == 3000


def test_the_commands_do_what_the_page_counts(opened, out, tmp_path):
    page = opened
    narrow(page, 1, verdict="", name="=1+1")
    press(page, "ArrowDown", "s")
    narrow(page, 2 - page.is_report, name="0042")
    page.locator(".card", has_text="0042.jpg").click()
    press(page, "s", "Escape")
    page.locator("#threshold").fill("0.995")
    expect(page).to_have_url(re.compile("threshold=0.995"))
    page.reload()
    expect(page.locator("#mark-count")).to_have_text("2")
    assert page.inner_text("#threshold-value") == "0.995"
    page.evaluate("byId('commands').open = true")
    page.fill("#filter-to", str(tmp_path / "my clean"))
    if page.is_report:
        page.fill("#downloads", str(tmp_path))
        download(page, tmp_path)
    commands = [shlex.split(page.inner_text(f"#{own}-command")) for own in ("filter", "quarantine")]
    assert commands[0][:-1] == [
        "gpu-blur",
        "filter",
        str(out),
        "--to",
        str(tmp_path / "my clean"),
        "--threshold",
        "0.995",
        "--marks",
    ]
    assert commands[1][1:3] + commands[1][5:] == ["quarantine", str(out), *commands[0][5:]]
    counts = filter_images(out, tmp_path / "clean", threshold=0.995, marks=commands[0][-1]).counts
    assert page.inner_text("#fates").startswith(
        f"filter keeps {counts['kept']} images and leaves out {counts['dropped']}."
    )
    assert (tmp_path / "clean" / LONG.replace("jpg", "CR2")).exists()


def test_a_mark_does_not_pass_to_the_next_cards_photo(page, tmp_path):
    def report(side, threshold):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        os.utime(write(tmp_path / "in/IMG_0001.JPG", sharp_jpeg(side)), (1e9, 1e9))
        score(tmp_path / "in", tmp_path / "out", threshold=threshold)
        write_report(tmp_path / "out", tmp_path / "report.html")
        page.goto("about:blank")
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".card")).to_have_count(1)
        assert page.inner_text("#threshold-value") == str(threshold)

    report(200, 0.5)
    press(page, "ArrowDown", "b")
    marks = download(page, tmp_path)
    assert not next(Selection(marks=marks).rows(StoredResults(tmp_path / "out"))).is_kept
    report(201, 0.9876)
    assert not marked(page) and page.inner_text("#blurred-count") == "0"
    assert "neither counted nor downloaded" in page.inner_text("#other-marks")
    assert next(Selection(marks=marks).rows(StoredResults(tmp_path / "out"))).is_kept
