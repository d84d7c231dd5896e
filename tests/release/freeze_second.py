"""Write the folder of release 6c3a555. It was run once, with that release on the path."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import demur
from demur import Predictor
from release import FIRST, SECOND
from release.freeze_first import SMALL
from release.readings import readings
from release.surface import write_surface
from support import draw_shape, encode, run_cli, write_shapes
from support.databases import running_postgres
from support.servers import serve_in_process, wait_until
from support.traffic import OTHER, foreign, shape

MODELS = SECOND / "models"
CASE = "slide 1/α"  # noqa: RUF001
KEYS = {"DEMUR_REVIEWER_KEYS": "reviewer-1:r", "DEMUR_OPERATOR_KEYS": "operator-1:o"}


def run(*arguments):
    done = run_cli(*arguments)
    assert done.code == 0, done.err


def write_colour_classifier(file):
    """Red speaks for a disc and blue for a square, in eight copies for dropout to choose from."""
    kernels = np.tile([[30, 0, -30], [-30, 0, 30]], (8, 1)).reshape(16, 3, 1, 1).astype(np.float32)
    matrix = np.tile(np.eye(2, dtype=np.float32), (8, 1)) / 16
    nodes = [
        make_node("Conv", ["x", "kernels"], ["maps"]),
        make_node("GlobalAveragePool", ["maps"], ["means"]),
        make_node("Flatten", ["means"], ["row"]),
        make_node("MatMul", ["row", "matrix"], ["y"]),
    ]
    graph = make_graph(
        nodes,
        "colours",
        [make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", 3, 16, 16])],
        [make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", 2])],
        [onnx.numpy_helper.from_array(kernels, "kernels"), onnx.numpy_helper.from_array(matrix, "matrix")],
    )
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=8), file)


def freeze_models(work):
    training, fresh = write_shapes(work / "training", per_class=300), write_shapes(work / "fresh", 400, seed=77)
    for seed in (0, 1):
        run("train", training, "--out", work / f"net{seed}", *SMALL, "--epochs", 8, "--seed", seed)
    write_colour_classifier(work / "colours.onnx")
    run("import", work / "colours.onnx", "--labels", "disc,square", "--dropout", 0.2, "--out", work / "onnx")
    run("import", work / "net0", work / "net1", "--out", work / "ensemble")
    for name, source, flags in [
        ("plain", "net0", ("--views", "flip,turn", "--max-miss", "disc=0.05")),
        ("int8", "net0", ("--precision", "int8")),
        ("onnx", "onnx", ()),
        ("ensemble", "ensemble", ()),
    ]:
        run("calibrate", work / source, fresh, "--max-error", 0.02, *flags, "--out", MODELS / name)


def freeze_answers():
    """The JPEG is large enough for a decoder to take a short cut that would change its pixels."""
    images = SECOND / "images"
    images.mkdir()
    for name in ("disc", "square", "noise"):
        shutil.copy(FIRST / f"images/{name}.png", images)
    large = draw_shape("disc", np.random.default_rng(2)).resize((150, 141), Image.Resampling.NEAREST)
    (images / "large.jpg").write_bytes(encode(large, "JPEG"))
    lines = []
    for model in sorted(MODELS.iterdir()):
        predictor = Predictor(model)
        for image in sorted(images.iterdir()):
            answer = predictor.predict(image).model_dump(mode="json")
            lines.append(json.dumps({"image": image.name, "answer": answer}) + "\n")
    (SECOND / "answers.jsonl").write_text("".join(lines))


def fill_database(location, name):
    """Returns one decision's line and the names of the metrics."""
    flags = ("--database", location, "--audit-rate", 1)
    with serve_in_process(MODELS / "plain", MODELS / "onnx", *flags, **KEYS) as server:
        server.http.headers["Authorization"] = "Bearer o"
        ids = []

        def send(image, model="plain", **query):
            answer = server.http.post(f"/models/{model}/predict", content=image, params=query).json()
            ids.append(answer["decision_id"])
            return answer

        def judge(answer, label):
            path, key = f"/decisions/{answer['decision_id']}/verdict", {"Authorization": "Bearer r"}
            server.http.put(path, json={"label": label}, headers=key).raise_for_status()

        waiting = foreign()
        send(waiting, case=CASE)
        send(waiting, case=CASE)  # a retry
        judge(send(foreign(), case=CASE), None)
        corrected = send(shape("disc")[0], case=CASE)
        judge(corrected, "square")
        judge(corrected, "disc")
        withdrawn = send(shape("square")[0], case="slide 2")
        judge(withdrawn, "square")
        server.http.delete(f"/decisions/{withdrawn['decision_id']}/verdict").raise_for_status()
        judge(send(shape("disc")[0], case="erased"), "disc")
        send(foreign(), case="erased")
        server.http.delete("/cases/erased").raise_for_status()

        wait_until(lambda: send(foreign(), source="noisy")["watch"]["status"] == "drifted")
        while (answer := send(shape()[0], "onnx"))["watch"]["status"] != "suspended":
            judge(answer, OTHER[answer["label"]])
        server.http.post("/models/plain/reload").raise_for_status()

        metrics = sorted(family.name for family in text_string_to_metric_families(server.http.get("/metrics").text))
        line = json.loads(server.out.read_text().splitlines()[0])
        server.process.terminate()
        server.process.wait()

    with serve_in_process(MODELS / "plain", MODELS / "onnx", *flags, **KEYS) as server:  # as after a restart
        server.http.headers["Authorization"] = "Bearer o"
        paths = ["/reviews", f"/cases/{CASE}", "/cases/slide 2", "/cases/erased", "/models"]
        paths += ["/models/plain/watch", "/models/onnx/watch"]
        paths += [f"/decisions/{each}{part}" for each in ids for part in ("", "/image")]
        entries = [f"{json.dumps(path)}: {json.dumps(reply)}" for path, reply in readings(server.http, paths).items()]
        (SECOND / f"databases/{name}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
        server.process.terminate()
        server.process.wait()
    return line, metrics


def freeze_databases():
    (SECOND / "databases").mkdir()
    line, metrics = fill_database(SECOND / "databases/sqlite.db", "sqlite")
    names = {"line": list(line), "metrics": [name for name in metrics if name.startswith("demur_")]}
    (SECOND / "records.json").write_text(json.dumps(names, indent=1) + "\n")
    with running_postgres() as postgres:
        url = postgres.new_database()
        fill_database(url, "postgresql")
        dump = subprocess.check_output(
            [postgres.pg_ctl.with_name("pg_dump"), "--inserts", "--no-owner", url], text=True
        )
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (SECOND / "databases/postgresql.sql").write_text("\n".join(statements) + "\n")


def freeze_client():
    source, copy = Path(demur.__file__).parent, SECOND / "client/demur"
    for package in ("client", "schema"):
        shutil.copytree(source / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in ("errors.py", "wording.py"):
        shutil.copy(source / module, copy)
    (copy / "__init__.py").touch()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        freeze_models(Path(folder))
    freeze_answers()
    freeze_databases()
    freeze_client()
    write_surface(SECOND)
