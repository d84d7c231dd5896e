import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demur import Predictor
from demur.bundle import locate
from demur.client import Client
from demur.images.changes import contrast
from support import encode, noise, run_cli
from support.pages import assert_usable, enter_key, in_chromium_only, on_the_desk, read
from support.servers import serve_in_thread, wait_until
from support.traffic import foreign, shape


def test_a_sitting_by_keyboard(page, certified, tmp_path):
    settings = {
        "database": tmp_path / "reviews.db",
        "audit_rate": 1,
        "reviewer_keys": "first:clé",
        "operator_keys": "head:k",
    }
    with serve_in_thread([certified], **settings) as server, Client(server.url, api_key="k") as client:
        sent = [
            client.predict(image).decision_id
            for image in (shape("disc")[0], encode(noise(40, 60, 3), "TIFF"), foreign())
        ]
        asked_for = []
        page.on("request", lambda request: asked_for.append(request.url))
        page.goto(f"{server.url}/review")
        enter_key(page, "clé")
        assert on_the_desk(page) == sent[0]
        expect(page.locator("#last")).to_be_empty()
        assert any(sent[1] in url for url in asked_for)

        page.keyboard.press("2")
        assert on_the_desk(page) == sent[1]
        expect(page.locator("#last")).to_have_text("You said square. The model answered disc.")
        assert page.evaluate("picture.naturalWidth") == 60
        page.keyboard.press("+")
        assert page.evaluate("stage.scrollWidth / stage.clientWidth") == pytest.approx(1.4, abs=0.05)

        page.reload()
        assert on_the_desk(page) == sent[1]
        page.keyboard.press("u")
        expect(page.locator("#last")).to_contain_text("Taken back: square")
        assert [read(page, "1"), read(page, "x"), on_the_desk(page)] == sent
        page.get_by_role("button", name="square").first.click()
        expect(page.locator("#empty")).to_be_visible()
        expect(page.locator("#progress")).to_have_text("0 waiting, 3 readings given")
        verdicts = [client.decision(decision).verdict for decision in sent]
    assert [(each.reviewer, each.label) for each in verdicts] == [
        ("first", "disc"),
        ("first", None),
        ("first", "square"),
    ]


def test_two_pages_show_different_images_and_text_stays_text(page, new_page, tiny, tmp_path):
    other = new_page()
    with serve_in_thread([tiny], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for _ in range(6):
            server.client.predict(foreign(), source="<img src=x onerror=alert(3)>")
        for each in (page, other):
            each.goto(f"{server.url}/review")
        assert on_the_desk(page) != on_the_desk(other)
        expect(page.locator("#origin")).to_contain_text("<img src=x")
        expect(page.locator("#labels button").first).to_contain_text(tiny.manifest.labels[0])
        read(page, "1")
        for place in ("#last", "#undo", "#recent"):
            expect(page.locator(place)).to_contain_text(tiny.manifest.labels[0])
        assert_usable(page)


@in_chromium_only
def test_the_whole_loop_on_real_cells(page, shared, tmp_path):
    """A new camera washes the cells out. The guarantee goes, and comes back with a new certificate."""
    folder, database = shutil.copytree(locate("blood-cells"), tmp_path / "cells"), tmp_path / "reviews.db"
    files = np.random.default_rng(0).permutation(sorted(shared.glob("blood-cells/test/*/*.jpg"))).tolist()
    predictor = Predictor(folder)
    with serve_in_thread([predictor], database=database, audit_rate=1) as server:
        client, truth = server.client, {}

        def send(file, change=contrast(0.45)):  # noqa: B008
            answer = client.predict(encode(change(Image.open(file).reduce(3)), "BMP"), source="new camera")
            truth[answer.decision_id] = file.parent.name
            return answer

        def status_says(headline):
            page.goto(f"{server.url}/status")
            expect(page.locator("#standing h2")).to_have_text(headline)

        assert all(client.predict(file, source="old camera").guarantee for file in files[:1])
        client.give_verdict(client.reviews().reviews[0].decision_id, files[0].parent.name)
        status_says("Nothing so far shows the promise broken.")

        answers = [send(file) for file in files[1:500]]
        assert (answers[0].watch.status, answers[100].watch.status, answers[100].guarantee) == ("ok", "drifted", None)
        status_says("The guarantee no longer applies to new camera.")

        page.goto(f"{server.url}/review")
        for _ in range(8):
            read(page, str(1 + predictor.manifest.labels.index(truth[on_the_desk(page)])))
        wait_until(lambda: client.reviews().waiting == len(answers) - 8)
        for review in client.reviews(limit=500).reviews:
            client.give_verdict(review.decision_id, truth[review.decision_id])
        assert send(files[500]).reasons[-1] == "suspended"
        status_says("The promise is broken, and the model is suspended.")
        expect(page.locator("#promises svg")).to_be_visible()

        assert (
            run_cli("verdicts", database, "--model", "cells", "--source", "new camera", "--out", tmp_path / "data").code
            == 0
        )
        done = run_cli("calibrate", folder, tmp_path / "data", "--max-error", 0.1)
        assert done.code == 0, done.err
        client.reload("cells")
        renewed = [send(file) for file in files[501:600]]
        assert {(answer.watch.status, answer.guarantee.max_error) for answer in renewed} == {("ok", 0.1)}
        status_says("Nothing so far shows the promise broken.")
    assert np.mean([answer.label != truth[answer.decision_id] for answer in renewed if not answer.abstain]) < 0.1
