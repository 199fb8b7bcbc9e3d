import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import polars as pl
import pytest

import twinrec
from twinrec.server.guard import MOST_BYTES
from twinrec.server.listing import Listing
from twinrec.server.schemas import ListQuery

KEY = "a-key-for-the-tests"
# With PyTorch barred, in the first process at least.
PROGRAM = "import sys; sys.modules['torch'] = None; from twinrec.__main__ import main; main()"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def serving(folder, *options, stop=signal.SIGTERM, **environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-c", PROGRAM, "serve", str(folder), "--port", str(port), *options]
    process = subprocess.Popen(command, env=os.environ | environment)

    def is_up():
        assert process.poll() is None
        try:
            return client.get("/health").is_success
        except httpx.TransportError:
            return False

    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30
        ) as client:
            eventually(is_up)
            yield client
    finally:
        process.send_signal(stop)
        process.wait(30)


@pytest.fixture(scope="module")
def server(shop, tmp_path_factory):
    shop.save(folder := tmp_path_factory.mktemp("served"))
    with serving(folder) as client:
        yield client


def entries(response):
    assert response.status_code == 200, response.text
    return [(each["item_id"], each["rank"], each["score"]) for each in response.json()["items"]]


def rows(frame):
    return [
        (i, r, pytest.approx(s, abs=1e-6)) for i, r, s in frame["item_id", "rank", "score"].rows()
    ]


def test_answers_as_python_does(server, shop):
    assert entries(server.get("/recommend?user=u1&k=3")) == rows(shop.recommend("u1", 3))
    filtered = server.get("/recommend?user=u1&where=price<20&deny=i7&cap=shelf=2&keep_seen=true")
    assert entries(filtered) == rows(
        shop.recommend("u1", where="price<20", deny="i7", cap="shelf=2", keep_seen=True)
    )
    for body in (
        {"history": ["i1", "i7"], "k": 4, "where": {"shelf": ["s1", "s2"]}, "cap": {"shelf": 3}},
        {"history": ["i2"], "candidates": ["i2", "i3", "i8"]},
        {"history": ["i2"], "allow": [], "k": None},
    ):
        assert entries(server.post("/recommend", json=body)) == rows(shop.recommend(**body))
    assert entries(server.get("/similar?item=i3")) == rows(shop.similar("i3"))
    explained = server.get("/explain?user=u1&item=i3").json()
    assert explained["parts"] == shop.with_titles(shop.explain("u1", "i3")).to_dicts()
    assert (
        server.get("/items?q=title 11&k=50").json()["items"]
        == shop.search("Title 11", 50).to_dicts()
    )
    assert set(shop.search("Title 11", 50)["item_id"]) == {"i11", *(f"i11{n}" for n in range(10))}


def test_requests_that_arrive_together_each_get_their_own_list(shop):
    listing = Listing(SimpleNamespace(model=shop, is_approximate=lambda _: False))
    queries = [ListQuery(user=f"u{n}" if n != 3 else "nobody", k=2 + (n > 7)) for n in range(10)]

    async def together():
        return await asyncio.gather(*map(listing.answer, queries))

    with ThreadPoolExecutor() as pool:  # Playwright may have a loop in this thread.
        contents = pool.submit(asyncio.run, together()).result()
    for query, content in zip(queries, contents, strict=True):
        expected = shop.recommend(query.user, query.k, details=True)
        assert entries(httpx.Response(200, json=content)) == rows(expected)
        assert content["source"] == expected["source"][0]


def test_says_when_a_list_is_the_popular_one(server):
    assert server.get("/recommend?user=nobody").json()["source"] == "popular"
    answer = server.post("/recommend", json={"history": ["i1", "gone", 5]}).json()
    assert (answer["source"], answer["ignored"]) == ("model", 2)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/recommend", None, 422, "user: Field required"),
        ("/recommend?user=u1&k=1001", None, 422, "k: Input should be less than or equal to 1000"),
        ("/recommend?user=u1&wher=x", None, 422, "wher"),
        ("/recommend?user=u1&where=size=1", None, 404, "no item column 'size'"),
        ("/similar?item=gone", None, 404, "no item 'gone'"),
        ("/recommend", '{"history": "i1"}', 422, "history: Input should be a valid list"),
        ("/recommend", '{"history": [' + "1," * 10_000 + "1]}", 422, "at most 10000"),
        ("/recommend", '{"k": NaN}', 422, "k:"),
        ("/recommend", '{"where": {"shelf": "\\ud800"}}', 422, "where:"),
        ("/recommend", '{"cap": "shelf"}', 422, "a cap is"),
        ("/recommend?user=u1&user=u2", None, 422, "user: give it once"),
        ("/recommend", "{", 422, "JSON"),
        ("/recommend", "[" * 100_000, 400, "parsing the body"),
        ("/recommend", " " * (MOST_BYTES + 1), 413, "1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_names_its_cause(server, path, body, status, cause):
    headers = {"Content-Type": "application/json"}
    response = server.request("POST" if body else "GET", path, content=body, headers=headers)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_a_body_with_no_stated_length_has_the_limit_too(server):
    assert server.post("/recommend", content=iter([b" " * 600_000] * 2)).status_code == 413


def test_a_foreign_host_is_refused_on_loopback(server):
    for host in "shop.example", "localhost.shop.example", "127.0.0.1.shop.example:80", "":
        assert server.get("/recommend?user=u1", headers={"Host": host}).status_code == 403
    for host in "localhost:8000", "[::1]:8000", "127.0.0.1":
        assert server.get("/recommend?user=u1", headers={"Host": host}).status_code == 200


def test_beyond_loopback_needs_a_key(model, cli, monkeypatch):
    monkeypatch.delenv("TWINREC_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    model.save("model")
    for host in "0.0.0.0", "::", "":
        assert "needs an API key" in cli("serve", "model", "--host", host).err


def test_workers_check_the_key_sum_their_metrics_and_leave_nothing(model):
    model.save("model")
    Path("scratch").mkdir()
    with serving("model", "--workers", "2", TWINREC_API_KEY=KEY, TMPDIR="scratch") as client:
        for path in "/recommend?user=u1", "/explain?user=u1&item=i1", "/items", "/metrics":
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        client.headers.update({"Authorization": f"Bearer {KEY}", "Connection": "close"})
        for _ in range(20):
            assert client.get("/recommend?user=u1").is_success
        counted = 'twinrec_request_seconds_count{path="/recommend",status="200"} 20.0'
        eventually(lambda: counted in client.get("/metrics").text)
        assert len(list(Path("scratch").rglob("scorer0.items*"))) == 1
    assert not list(Path("scratch").iterdir())


def test_takes_up_a_new_model_and_keeps_the_old_beside_a_broken_one(model, planted):
    other = twinrec.fit(planted, "popular")
    model.save("model")
    Path("scratch").mkdir()
    with serving("model", stop=signal.SIGHUP, TMPDIR="scratch") as client:
        answers, done = [], threading.Event()

        def ask():
            while not done.wait(0.005):
                answers.append(client.get("/recommend?user=u1"))

        (asker := threading.Thread(target=ask)).start()
        other.save("model")
        eventually(lambda: client.get("/health").json()["version"] == 2)
        for path in Path("model").rglob("*.npy"):
            path.write_bytes(b"")  # In place, which would crash a process that maps it.
        eventually(lambda: not client.get("/health").json()["is_current"])
        assert entries(client.get("/recommend?user=u1")) == rows(other.recommend("u1"))
        model.save("model")
        eventually(lambda: client.get("/health").json()["is_current"])
        done.set()
        asker.join()
        assert entries(client.get("/recommend?user=u1")) == rows(model.recommend("u1"))
    assert not list(Path("scratch").iterdir())
    either = [rows(each.recommend("u1")) for each in (model, other)]
    assert len(answers) > 10
    assert all(entries(answer) in either for answer in answers)


def test_schemathesis_finds_no_fault(server):
    options = ["--max-examples", "25", "--seed", "0"]
    command = [Path(sys.executable).with_name("st"), "run", f"{server.base_url}/openapi.json"]
    outcome = subprocess.run(
        [*command, *options, "--phases", "coverage,fuzzing"], capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stdout


def test_the_page_follows_a_history(browser, planted):
    markup = "<img src=x onerror=\"document.title='run'\">"
    huge = 2**60  # Past the digits of a JavaScript number.
    log = planted.with_columns(pl.col("item_id").str.slice(1).cast(int) + huge)
    titles = pl.DataFrame(
        {
            "item_id": [huge + n for n in range(120)],
            "title": [f"<{n}> {markup}" for n in range(120)],
        }
    )
    model = twinrec.fit(log, items=titles, epochs=12, dim=8, out="model")
    from playwright.sync_api import expect

    with serving("model", TWINREC_API_KEY=KEY) as client:
        page, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(str(client.base_url))
        page.fill("#key input", KEY)
        page.press("#key input", "Enter")
        expect(page.locator("#heading")).to_have_text("Popular")
        page.fill("#search", "<17>")
        expect(page.locator("#found button")).to_have_count(1)
        page.click("#found button")
        expected = model.titles(model.recommend(history=[huge + 17])["item_id"]).to_list()
        expect(page.locator("#list button")).to_have_text(expected)
        expect(page.locator("#list p").first).to_contain_text("from <17>")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.click("#history button")
        expect(page.locator("#heading")).to_have_text("Popular")
        assert page.title() == "twinrec"
        assert all(url.startswith(str(client.base_url)) for url in requests)
