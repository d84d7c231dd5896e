import socket
import subprocess
import sys

import pytest

from support import require_program, run_cli
from support.dicom import instance
from support.hospital import SECRET, Pacs, hospital, storescu, waiting
from support.servers import wait_until

STARTS = """
import sys
from demur.service import Settings, create_app
create_app(Settings(models="digits", database=sys.argv[1], **eval(sys.argv[2]))).state.start()
print(*sorted({"demur.hospital", "highdicom", "pydicom", "pynetdicom", "standardwebhooks"} & sys.modules.keys()))
"""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *((f"{flag} 1", "needs --database") for flag in ("--dicom-port", "--inbox")),
        ("--dicom-peer PACS@localhost:104", "--dicom-peer needs --database"),
        ("--webhook http://localhost/t0ken", "--webhook needs --database"),
        ("--database r.db --webhook http://localhost/t0ken", "needs DEMUR_WEBHOOK_SECRET"),
        ("--database r.db --webhook localhost/t0ken", "begins with https://"),
        ("--database r.db --dicom-port 0 --host 0.0.0.0", "--dicom-callers"),
        ("--database r.db --dicom-title HEADS", "--dicom-title needs --dicom-port or --dicom-peer"),
        ("--database r.db --dicom-port 0 --dicom-title SEVENTEEN_LETTERS", "1 to 16"),
        ("--database r.db --dicom-port 0 --dicom-callers CT@ct.example", "no host names"),
        ("--database r.db --dicom-port 0 --dicom-route digits:modalty=CT", "title, modality, description"),
        ("--database r.db --dicom-port 0 --dicom-route chest", "'chest', which is not served"),
        ("--database r.db --dicom-port 0 --dicom-reports study", "--dicom-reports needs --dicom-peer"),
        *((f"--database r.db --dicom-peer {peer}", "AE@HOST:PORT") for peer in ("localhost:104", "A@b", "A@b:99999")),
        ("--database r.db --dicom-port 0 --dicom-route digits:modality=CR,DX", "a route of its own"),
        ("--database r.db --inbox .", "lies within the inbox"),
        ("--database r.db --inbox no/such", "no/such cannot be the inbox"),
    ],
)
def test_a_wrong_setting_stops_the_start_with_its_cause(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run_cli("serve", "digits", "--workers", 1, *flags.split())
    assert (done.code, cause in done.err, "t0ken" in done.err) == (1, True, False), done.err


def test_a_weak_secret_and_a_port_in_use(tmp_path, monkeypatch):
    flags = "serve", "digits", "--workers", 1, "--database", tmp_path / "r.db"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in run_cli(*flags, "--dicom-port", taken.getsockname()[1]).err
    monkeypatch.setenv("DEMUR_WEBHOOK_SECRET", "hunter2")
    error = run_cli(*flags, "--webhook", "http://localhost").err
    assert "24 random bytes" in error and "hunter2" not in error


@pytest.mark.parametrize(
    ("settings", "loaded"),
    [
        ({}, ""),
        ({"inbox": "inbox", "dicom_peer": "PACS@localhost:104"}, "demur.hospital"),
        ({"webhook": "http://localhost", "webhook_secret": SECRET}, "demur.hospital standardwebhooks"),
        ({"dicom_port": 0}, "demur.hospital pydicom pynetdicom"),
    ],
)
def test_a_start_loads_only_the_libraries_that_it_uses(settings, loaded, tmp_path):
    output = subprocess.check_output([sys.executable, "-c", STARTS, "r.db", repr(settings)], cwd=tmp_path, text=True)
    assert output.strip() == loaded


@pytest.fixture
def keys(tmp_path):
    """By name: a key, and its certificate, which is its own authority."""
    made = {name: (tmp_path / f"{name}.key", tmp_path / f"{name}.pem") for name in ("demur", "pacs", "stranger")}
    for name, (key, certificate) in made.items():
        command = [require_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run([*command, *files], check=True, capture_output=True)
    return made


def test_tls_in_both_directions(certified, sqlite, keys, tmp_path):
    def as_(name):
        return "+tls", *keys[name], "+cf", keys["demur"][1]

    pacs = Pacs(tmp_path / "pacs", *as_("pacs")).start()
    tls = {"dicom_key": keys["demur"][0], "dicom_certificate": keys["demur"][1], "dicom_callers_ca": keys["pacs"][1]}
    try:
        with hospital([certified], sqlite, pacs, **tls, dicom_peer_ca=keys["stranger"][1]) as server:
            with socket.create_connection(("127.0.0.1", server.dicom)):  # which never shakes hands
                assert storescu(server.dicom, instance(), options=as_("pacs")) == ["Success"]
            assert "Success" not in storescu(server.dicom, instance(), options=as_("stranger"))
            assert "Success" not in storescu(server.dicom, instance())
            assert "not trusted" in wait_until(lambda: waiting(server, "dicom")["error"])
        assert pacs.files() == []
        with hospital([certified], sqlite, pacs, **tls, dicom_peer_ca=keys["pacs"][1]):
            pacs.documents(1)
    finally:
        pacs.stop()
