"""What a client says beside its image is honoured, refused or warned of. It is never dropped in silence."""

import base64
import json
import logging
import tracemalloc
from itertools import cycle
from urllib.parse import quote

import pytest
from PIL import Image

from demur.client import NotFoundError
from support import AMBIGUOUS, CLEAR, encode
from support.servers import serve_in_thread

IMAGE = CLEAR.read_bytes()
INFER = "/v2/models/tiny/infer"


@pytest.fixture(scope="module")
def recording(tiny, tmp_path_factory):
    with serve_in_thread([tiny], database=tmp_path_factory.mktemp("options") / "reviews.db") as server:
        yield server


def text(image=IMAGE):
    return base64.b64encode(image).decode()


def tensor(image=IMAGE, **more):
    return {"name": "image", "datatype": "BYTES", "shape": [1], "data": [text(image)]} | more


# Each gives the arguments of a POST that holds this image and these fields.
WAYS = {
    "query": lambda image, fields: {"url": "/predict", "content": image, "params": fields},
    "form": lambda image, fields: {"url": "/predict", "files": {"file": image}, "data": fields},
    "JSON": lambda image, fields: {"url": "/predict", "json": {"image": text(image)} | fields},
    "JSON parameters": lambda image, fields: {"url": "/predict", "json": {"image": text(image), "parameters": fields}},
    "batch form": lambda image, fields: {"url": "/predict/batch", "files": {"files": image}, "data": fields},
    "batch JSON": lambda image, fields: {"url": "/predict/batch", "json": {"images": [text(image)]} | fields},
    "v2 query": lambda image, fields: {"url": INFER, "json": {"inputs": [tensor(image)]}, "params": fields},
    "v2 parameters": lambda image, fields: {"url": INFER, "json": {"inputs": [tensor(image)], "parameters": fields}},
    "v2 input": lambda image, fields: {"url": INFER, "json": {"inputs": [tensor(image, parameters=fields)]}},
}


def send(server, way, fields, image=IMAGE):
    return server.http.post(**WAYS[way](image, fields))


def record(server, reply):
    assert reply.status_code == 200, reply.text
    answer = reply.json()
    if "outputs" in answer:
        return server.client.decision(answer["outputs"][-1]["data"][0])
    return server.client.decision(
        (answer["results"][0]["prediction"] if "results" in answer else answer)["decision_id"]
    )


def warnings_of(reply):
    return reply.headers.get_list("warning")


@pytest.mark.parametrize("way", WAYS)
def test_options_are_honoured_wherever_they_come(recording, tiny, way):
    pages = encode(Image.open(AMBIGUOUS), "TIFF", save_all=True, append_images=[Image.open(CLEAR)])
    reply = send(recording, way, {"source": "Nord 2", "case": "Müller/7", "frame": 1}, pages)
    found = record(recording, reply)
    assert (found.source, found.case) == ("Nord 2", "Müller/7")
    assert found.prediction.probability == pytest.approx(tiny.predict(pages, frame=1).probability, abs=1e-5)
    assert warnings_of(reply) == []


@pytest.mark.parametrize("way", WAYS)
def test_a_frame_that_the_file_lacks_is_refused_only_where_the_release_read_it(server, way):
    """Elsewhere it may be a camera's count of its pictures."""
    pages = encode(Image.open(AMBIGUOUS), "TIFF", save_all=True, append_images=[Image.open(CLEAR)])
    assert "no frame 1234" in send(server, way, {"frame": 1234}, pages).text
    reply = send(server, way, {"frame": 1234})
    if way in ("query", "v2 parameters", "v2 input"):
        assert (reply.status_code, "no frame 1234" in reply.text) == (422, True)
    else:
        assert (reply.status_code, "frame was ignored" in warnings_of(reply)[0]) == (200, True)


@pytest.mark.parametrize("way", WAYS)
def test_null_or_blank_is_absent(recording, way):
    for nothing in (None, "", " "):
        reply = send(recording, way, dict.fromkeys(("source", "case", "frame"), nothing))
        found = record(recording, reply)
        assert (found.source, found.case, warnings_of(reply)) == ("default", None, [])


# Each gives the arguments of a POST in which the second fields would override the first.
LAYERED = {
    "query": lambda first, second: {"url": "/predict", "content": IMAGE, "params": [*first.items(), *second.items()]},
    "parameters": lambda first, second: {"url": "/predict", "json": {"image": text(), "parameters": second} | first},
    "image": lambda first, second: {"url": "/predict/batch", "json": {"images": [{"b64": text()} | second]} | first},
    "v2 input": lambda first, second: {
        "url": INFER,
        "json": {"inputs": [tensor(parameters=second)], "parameters": first},
    },
}


@pytest.mark.parametrize("way", LAYERED)
def test_a_blank_erases_no_id_that_was_given(recording, way):
    """Or an image of a drifted source would get the default source's guarantee."""
    given = {"source": "north", "case": "S-17"}
    for nothing in (None, "", " "):
        blank = dict.fromkeys(given, nothing)
        for first, second in ((given, blank), (blank, given)):
            reply = recording.http.post(**LAYERED[way](first, second))
            found = record(recording, reply)
            assert (found.source, found.case, warnings_of(reply)) == ("north", "S-17", [])


@pytest.mark.parametrize("way", WAYS)
def test_an_unknown_name_is_warned_of_and_logged_nowhere(recording, way, caplog):
    caplog.set_level(logging.INFO, "demur")
    reply = send(recording, way, {"sorce": "north", "Nonymous ☃": "x", "case": "kept"})
    assert record(recording, reply).case == "kept"
    in_body = reply.json().get("warnings") or [reply.json()["parameters"]["warnings"]]
    for told in (warnings_of(reply), in_body):
        assert "'sorce' was ignored" in told[0]
        assert "Did you mean 'source'?" in told[0]
        assert "'Nonymous%20%E2%98%83' was ignored" in told[-1]
    assert "Nonymous" not in caplog.text + recording.http.get("/metrics").text


@pytest.mark.parametrize("way", WAYS)
def test_an_id_that_cannot_be_kept_is_refused_and_not_echoed(recording, way):
    for name, value in [("case", "Nonymous\0"), ("case", "Nonymous" * 17), ("source", "Nonymous\u2028x")]:
        reply = send(recording, way, {name: value})
        assert (reply.status_code, name in reply.text, "Nonymous" in reply.text) == (422, True, False)


@pytest.mark.parametrize("way", ["form", "JSON"])
def test_top_k_and_include_in_a_body(server, way):
    answer = send(server, way, {"top_k": 2, "include": "samples"}).json()
    assert (len(answer["classes"]), len(answer["draws"])) == (2, 50)
    answer = send(server, way, {"top_k": 0, "include": "all", "frame": "left"}).json()
    assert (len(answer["classes"]), len(answer["warnings"])) == (10, 3)


def test_each_image_in_json_may_have_its_own_case(recording):
    body = {"source": "north", "case": "all", "instances": [{"b64": text(), "case": 17}, {"b64": text(), "case": None}]}
    results = recording.http.post("/predict/batch", json=body).json()["results"]
    records = [recording.client.decision(item["prediction"]["decision_id"]) for item in results]
    assert [(each.source, each.case) for each in records] == [("north", "17"), ("north", "all")]


def test_a_form_cannot_give_two_cases(server):
    assert "case twice" in send(server, "form", {"case": ["a", "b"]}).json()["detail"]
    assert send(server, "form", {"case": ["", "a", "a"]}).status_code == 200


@pytest.mark.parametrize(("way", "kept"), [("form", "query"), ("JSON", "query"), ("v2 parameters", "body")])
def test_where_the_query_and_the_body_differ_the_released_place_counts(recording, way, kept):
    reply = recording.http.post(**WAYS[way](IMAGE, {"case": "body", "frame": 0}), params={"case": "query", "frame": 0})
    [warning] = warnings_of(reply)
    assert (record(recording, reply).case, "differ on case" in warning) == (kept, True)


def test_a_query_that_gives_two_cases_is_warned_of(recording):
    reply = recording.http.post("/predict?case=a&case=b&source=x&source=x", content=IMAGE)
    [warning] = warnings_of(reply)
    assert (record(recording, reply).case, "gives case more than once" in warning) == ("b", True)


def test_the_client_takes_a_whole_number_for_a_case_as_the_server_does(recording):
    recording.client.predict(IMAGE, case=1701)
    assert recording.client.case(1701).case == "1701"


def test_an_id_that_is_not_utf_8_is_warned_of(server):
    assert "not UTF-8" in server.http.post("/predict?case=M%FCller", content=IMAGE).json()["warnings"][0]


def test_half_a_character_does_no_harm_outside_an_id(server):
    for name, status in [("filename", 200), ("\udcfc", 200), ("case", 422)]:
        body = json.dumps({"image": text(), name: "M\udcfcller"})
        assert server.http.post("/predict", content=body).status_code == status


def test_warnings_are_few_and_short(server):
    reply = send(server, "JSON", {f"{number}\r\n" + 'x"' * 500: 1 for number in range(100)})
    assert (len(warnings_of(reply)), max(map(len, warnings_of(reply))) < 200) == (10, True)


def test_the_other_routes_warn_too(recording):
    http, decision = recording.http, recording.client.predict(IMAGE).decision_id
    for reply, words in [
        (http.get("/reviews?cases=a"), "'cases'"),
        (http.post("/reviews/claim", json={"case": "a"}), "takes none"),
        (http.put(f"/decisions/{decision}/verdict", json={"label": None, "note": "x", "unset": None}), "'note'"),
        (http.post("/models/tiny/preview?top_k=0&frame=0", content=IMAGE), "'top_k'"),
        (http.post(f"{INFER}?include=samples", json={"inputs": [tensor()]}), "'include'"),
    ]:
        [warning] = warnings_of(reply)
        assert (reply.status_code, words in warning) == (200, True)


def test_v2_takes_null_for_every_optional_field(server):
    body = {"id": None, "model_name": None, "parameters": None, "outputs": None, "inputs": [tensor(parameters=None)]}
    for more in (
        {},
        {"parameters": {"binary_data_output": None, "priority": None}},
        {"outputs": [{"name": "label", "parameters": None}, {"name": "abstain", "parameters": {"binary_data": None}}]},
    ):
        reply = server.http.post(INFER, json=body | more)
        assert (reply.json()["outputs"][0]["name"], warnings_of(reply)) == ("label", [])


def test_json_takes_null_for_every_optional_field(server):
    body = dict.fromkeys(("images", "parameters", "top_k", "include", "unknown")) | {"image": text()}
    answer = server.http.post("/predict", json=body).json()
    assert (answer["label"], "warnings" in answer) == ("7", False)


IDS = [
    *("a/b", "/a", "a/", "a//b", "/", "a/../b", ".", "..", "...", "a.", "a\\b", "a/image"),
    *("100%", "%2F", "%00", "a?b=c&d", "a#b", "a+b", "a b", "a  b", "a;b", "a_b", "'\"<>{}|^`", "null", "-1"),
    *("Müller", "Mu\u0308ller", "müller", "山田\u3000太郎", "می\u200cشد", "क्\u200dष", "\u200fשם", "a\xa0b"),
    *("👩\u200d🔬", "\ufeffa", "\U00020bb7" * 128),
]


def test_any_id_that_is_accepted_can_be_read_and_erased(tiny, database):
    with serve_in_thread([tiny], database=database, audit_rate=1) as server:
        client, http = server.client, server.http
        for case in IDS:  # all first, so that two which were taken for one would show
            client.predict(IMAGE, case=case)
        for case in IDS:
            assert (client.case(case).case, client.reviews(case=case).waiting) == (case, 1)
            assert client.erase_case(case).decisions == 1
        with pytest.raises(NotFoundError):
            client.case(IDS[-1])

        for case, way in zip(IDS, cycle(["query", "form", "JSON"])):
            assert send(server, way, {"case": f" {case} "}).status_code == 200
            path = f"/cases/{quote(case, safe='').replace('.', '%2E')}"
            assert (http.get(path).json()["case"], http.delete(path).json()["decisions"]) == (case, 1)
        assert client.reviews().waiting == 0


SIZE = 2 * 2**20
BULKY = {
    "spaces": lambda: ("/predict", {"image": "ab " * (SIZE // 3)}, 415),
    "lines": lambda: ("/predict", {"image": "data:image/png;base64," + "ab\n" * (SIZE // 3)}, 415),
    "one wide character": lambda: ("/predict", {"image": "a" * SIZE + "\n🔬"}, 422),
    "a wide note": lambda: ("/predict", {"image": "a" * SIZE, "note": "🔬"}, 415),
    "a long name": lambda: ("/predict", {"image": "aa", "a" * SIZE + "🔬": 1}, 415),
    "a long case": lambda: ("/predict?case=a", {"image": "aa", "case": ["a" * SIZE + "🔬"]}, 415),
    "a long source": lambda: ("/predict", {"image": "aa", "source": "a" * SIZE + "🔬"}, 422),
    "numbers": lambda: ("/predict", {"instances": [0] * (SIZE // 3)}, 422),
    "v2": lambda: (INFER, {"inputs": [tensor(data=["ab " * (SIZE // 3)])]}, 415),
    "v2 numbers": lambda: (INFER, {"inputs": [tensor(data=[0] * (SIZE // 3))]}, 422),
    "v2 output": lambda: (INFER, {"inputs": [tensor()], "outputs": [{"name": "a" * SIZE + "🔬"}]}, 422),
    "v2 id": lambda: (INFER, {"inputs": [tensor()], "id": "a" * SIZE + "🔬"}, 200),
}


@pytest.mark.parametrize("what", BULKY)
def test_json_takes_a_few_times_its_size(server, what):
    path, document, status = BULKY[what]()
    body = json.dumps(document, ensure_ascii=False).encode()
    pieces = [body[start : start + 2**16] for start in range(0, len(body), 2**16)]  # or the client would copy it
    server.http.post("/predict", content=b"text")  # the first file of no known format loads every decoder
    tracemalloc.start()
    try:
        with server.http.stream("POST", path, content=iter(pieces)) as reply:
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reply.status_code == status
    assert peak / len(body) < (5 if body.isascii() else 10)  # one wide character makes its whole string wide


@pytest.mark.parametrize("depth", [150, 700, 1900])
def test_deep_json_is_refused(server, depth):
    for path in ("/predict", INFER):
        assert server.http.post(path, content=b'{"data":' * depth + b'"aa"' + b"}" * depth).status_code == 422
