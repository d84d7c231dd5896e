"""The other ends of Demur's doors: DCMTK's programs, Orthanc, and a laboratory system's webhook."""

import json
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from support import require_program
from support.dicom import as_a_file, errors_in, read
from support.servers import free_port, is_listening, serve_in_thread, wait_until

SECRET = "whsec_" + "c2VjcmV0" * 4


def dcmtk(name):
    """pynetdicom installs programs with the same names."""
    return str(Path(require_program("dcmdump")).with_name(name))


def storescu(port, *instances, options=(), calling="SCANNER", called="DEMUR"):
    """Each is a data set, the bytes of a file, or its path. Returns the statuses that the sender got."""
    with tempfile.TemporaryDirectory() as folder:
        files = [each if isinstance(each, Path) else Path(folder, str(place)) for place, each in enumerate(instances)]
        for file, each in zip(files, instances, strict=True):
            if file is not each:
                file.write_bytes(each if isinstance(each, bytes) else as_a_file(each))
        command = [dcmtk("storescu"), "-v", "-R", "-nh", "-aet", calling, "-aec", called, *options, "127.0.0.1", port]
        done = subprocess.run([*map(str, command), *files], capture_output=True, text=True, errors="replace")
    answers = [line for line in done.stderr.splitlines() if "Store Response" in line or "Reason: " in line]
    return [line.partition("(" if "(" in line else "Reason: ")[2].removesuffix(")") for line in answers]


class Pacs:
    """DCMTK's storescp, which keeps every instance that it is sent, also twice."""

    def __init__(self, folder, *options):
        self.folder, self.options, self.port, self.process = folder, options, free_port(), None
        self.address = f"PACS@127.0.0.1:{self.port}"
        (folder / "whole").mkdir(parents=True)

    def start(self):
        keep = f"mv #p/#f {self.folder}/whole/$(date +%s%N)"
        command = [dcmtk("storescp"), "-od", self.folder, "-xcr", keep, "--exec-sync", *self.options, self.port]
        self.process = subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def files(self):
        return sorted((self.folder / "whole").iterdir())

    def documents(self, count):
        """Waits for so many, in the order of their arrival. dciodvfy must find no error in any."""
        wait_until(lambda: len(self.files()) >= count)
        files = self.files()
        assert len(files) == count
        assert [error for file in files for error in errors_in(file)] == []
        return [read(file) for file in files]


@contextmanager
def hospital(predictors, database, pacs=None, **settings):
    """A server with a DICOM port."""
    usual = {"database": database, "dicom_port": 0, "audit_rate": 0} | ({"dicom_peer": pacs.address} if pacs else {})
    with serve_in_thread(predictors, **usual | settings) as server:
        server.dicom = server.app.state.doors.dicom_port
        yield server


def waiting(server, destination):
    [report] = [
        each for each in server.http.get("/outbox").json()["destinations"] if each["destination"] == destination
    ]
    return report


def drained(server):
    wait_until(lambda: not any(each["waiting"] for each in server.http.get("/outbox").json()["destinations"]))


@contextmanager
def receiving_webhooks():
    """`answer` is given each message, and returns a status. `taken` has those that got a 200."""
    hook = SimpleNamespace(requests=[], taken=[], answer=lambda message: 200)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            hook.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            status = hook.answer(json.loads(body))
            if status == 200:
                hook.taken.append(json.loads(body))
            self.send_response(status)
            self.send_header("content-length", "0")
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # as when Demur has given up waiting
        hook.settings = {"webhook": f"http://127.0.0.1:{server.server_port}/t0ken", "webhook_secret": SECRET}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()
