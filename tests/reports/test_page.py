"""The HTML report in Chromium: offline, without its directory, and at a phone's width."""

import shutil

import numpy as np
import pytest

from biozoo.reports import write_comparison

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
BASE, HIGH = [0.80, 0.81, 0.82], [0.90, 0.91, 0.92]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that opens a report with every section expanded, and checks its invariants."""
    page = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)

    def open_page(directory):
        write_comparison(directory)
        uri, errors = (directory / "report.html").rename(tmp_path / "sent.html").as_uri(), []
        page.on("request", lambda request: request.url == uri or errors.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(uri)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert not {"nan", "inf", "+inf", "-inf", "+nan", "None"} & set(page.inner_text("body").split())
        assert errors == []
        return page

    yield open_page
    page.close()


def read_rows(page, table):
    return [" ".join(text.split()) for text in page.locator(f"{table} tbody tr").all_inner_texts()]


def test_a_full_report(write_comparison_files, open_report):
    models = {"base": BASE, "new": HIGH, "plain": [0.85, 0.1, 0.85]}
    page = open_report(
        write_comparison_files(
            models, diverged=[("plain", 1)], descriptions={"plain": "No layer"}, controls={"plain": "new"}
        )
    )
    assert (
        page.locator(".answer").all_inner_texts()
        == ["new is more accurate than base. plain is not significantly different from base."] * 2
    )
    overview = read_rows(page, "#overview")
    assert overview[1] == "new 91.0 ± 1.0 +10.0▲ 87.0 ± 1.0 +10.0▲ 1,234 10.0 s 0.75 ms"
    assert overview[2].startswith("plain control of new No layer 60.0 ± 43.3 -21.0 56.0")
    assert read_rows(page, ".tests")[0] == "Clean new better +10.0 +7.5 to +12.5 <0.001 <0.001"
    assert "Against the control, plain" in page.locator("h3").all_inner_texts()
    assert "plain 1 diverged, near chance level 2 0 10.0 6.0 10.0 s" in read_rows(page, "#runs")
    assert "plain: 1 of 3 seeds diverged" in page.inner_text("#failures")
    assert [row.split()[0] for row in read_rows(page, "#corruptions") if "approximation" in row] == ["frost"]
    assert read_rows(page, "#settings") == ["dense 0 1 2"]
    assert page.locator("#samples img").count() == 4


def test_one_model_whose_only_seed_diverged_at_once(write_comparison_files, open_report):
    page = open_report(write_comparison_files({"alone": [0.1]}, keys=(), diverged=[("alone", 0)]))
    assert page.locator(".answer").all_inner_texts() == ["alone scores 10.0% (95% interval 8.3 to 12.0)."]
    assert page.locator(".tests, #corruptions").count() == 0


def test_one_seed_on_uneven_classes(write_comparison_files, open_report):
    directory = write_comparison_files({"base": [0.9], "new": [0.95]}, keys=(), labels=np.arange(1000) // 800)
    np.savez(directory / "disagreements.npz", rows=range(900, 950), images=np.zeros((50, 8, 8, 3), "uint8"))
    page = open_report(directory)
    assert page.inner_text(".verdict h2") == "Balanced accuracy without corruption, on 1,000 images"
    assert page.inner_text(".answer") == "new is more accurate than base."
    assert "cover the choice of test images only" in page.inner_text("#scope")
    assert "±" not in page.inner_text("body")
    assert read_rows(page, "#metrics") == [
        "Accuracy 90.0 95.0",
        "Balanced accuracy 75.0 87.5",
        "Precision 94.4 97.1",
        "Calibration error 5.0 0.0",
    ]
    assert read_rows(page, "#classes") == ["class 0 n = 800 100.0 100.0", "class 1 n = 200 50.0 75.0"]
    assert "new is correct and base is not on 50 images." in page.inner_text("#disagreements")
    assert page.locator(".examples figcaption").all_inner_texts() == ["class 1\nclass 0"] * 3


def test_folds_attacks_and_a_model_scored_without_training(write_comparison_files, open_report):
    stages = {"clean": 0.8, "pgd": 0.5, "square": 0.2}
    notes = {
        "old": {"stages": stages, "masked": False, "queries": 100},
        "new": {"stages": stages | {"transfer": 0.3}, "masked": True, "queries": 100},
    }
    attack = {"attack:pgd:1/255": (np.arange(200) % 10, {"old": [0.2], "new": [0.2] * 3}, notes)}
    origins = {"old": "as it is", "new": "new head"}
    page = open_report(
        write_comparison_files({"old": [0.8], "new": HIGH}, keys=(), others=attack, origins=origins, folds=2)
    )
    assert "Cross-validated in 2 folds on 1,000 images" in page.inner_text("main")
    assert read_rows(page, "#overview")[0] == "old baseline 80.0 1,234 – 0.75 ms"
    assert read_rows(page, "#shifts-and-attacks")[2:] == [
        "after PGD 50.0 50.0",
        "and the baseline's adversarial images 30.0",
        "and a random search of 100 queries 20.0 20.0",
        "runs in which the gradient-based stage missed many images 0 of 1 3 of 3",
    ]
    assert page.locator("#settings").count() == 0


def test_models_that_were_not_trained_here_have_no_curves(write_comparison_files, open_report):
    page = open_report(
        write_comparison_files({"a": [0.8], "b": [0.1]}, keys=(), origins={"a": "as it is", "b": "as it is"})
    )
    assert "Training" not in page.locator("h2").all_inner_texts()
    assert page.inner_text("#failures p") == "b scored near the chance level of 10% accuracy."


def test_format_1_with_ten_models_at_several_severities_on_colour_photographs(write_comparison_files, open_report):
    models = {f"model_{number}": [0.5 + number / 50] * 2 for number in range(9)} | {"varied": [0.6, 0.7]}
    page = open_report(
        write_comparison_files(models, keys=["fog:5", "fog:1", "zigzag:1"], shape=(120, 160, 3), format=1)
    )
    assert len(read_rows(page, "#overview")) == 10
    severities = [row.split()[:5] for row in read_rows(page, "#severities")]
    assert severities == [
        ["fog", "mnist-c,", "severity", "1", "49.0"],
        ["fog", "mnist-c,", "severity", "5", "45.0"],
        ["zigzag", "mnist-c,", "severity", "1", "49.0"],
    ]
    assert read_rows(page, ".tests")[0].startswith("Clean model_1 not significant +2.0")
    assert page.locator("#classes, #metrics, #disagreements").count() == 0
    assert page.locator("img[alt='Accuracy by severity']").count() == 1
    assert page.evaluate("document.querySelector('#samples img').naturalHeight") == 60


def test_markup_stays_text(write_comparison_files, open_report):
    markup = '<u>a & b {{ 7 * 7 }} "$^$" ' + "long" * 30
    name = "_<u>$^$'" + "long" * 30
    fields = {
        "descriptions": {name: markup},
        "data": {"name": markup, "class_names": [markup] * 10},
        "portable_command": markup,
    }
    fields |= {"controls": {"new": name}, "others": {"shift:<u>&": (np.arange(9), {name: BASE, "new": HIGH}, {})}}
    page = open_report(write_comparison_files({name: BASE, "new": HIGH}, **fields))
    assert page.locator("u").count() == 0
    assert page.inner_text("#command") == page.locator(".description").first.inner_text() == markup
    assert page.title() == f"{name}, new on {markup}"
