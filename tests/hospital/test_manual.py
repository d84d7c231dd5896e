"""docs/hospital.md, command by command, with the real Orthanc."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import httpx
from playwright.sync_api import expect

from support import ROOT, require_program, run_cli
from support.dicom import errors_in, predecessors, read, said
from support.hospital import dcmtk
from support.pages import in_chromium_only
from support.servers import free_port, is_listening, serve_in_process, wait_until


class Reader:
    """Follows the manual, on ports that are free."""

    def __init__(self, page, folder, running):
        self.page, self.folder, self.running = page, folder, running
        self.ports = {usual: str(free_port()) for usual in ("11112", "4242", "8042")}
        for part in ("deploy/orthanc", "examples"):
            shutil.copytree(ROOT / part, folder / part)
        settings = folder / "deploy/orthanc/orthanc.json"
        settings.write_text(self.with_our_ports(settings.read_text()))

    def with_our_ports(self, text):
        return re.sub("|".join(self.ports), lambda usual: self.ports[usual[0]], text)

    def type(self, line):
        program, *words = shlex.split(self.with_our_ports(line).replace("$PWD", str(self.folder)))
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
        elif program == "demur" and words[0] == "serve":
            self.server = self.running.enter_context(serve_in_process(*words[1:]))
        elif program == "demur":
            done = run_cli(*words)
            assert done.code == 0, done.err
        elif "=" in program:
            environment = os.environ | dict([program.split("=")])
            orthanc = self.running.enter_context(subprocess.Popen(words, env=environment, stderr=subprocess.DEVNULL))
            self.running.callback(orthanc.kill)
            wait_until(lambda: is_listening(int(self.ports["8042"])))
        else:
            return subprocess.run([dcmtk(program), *words], capture_output=True, text=True, check=True).stderr
        return ""

    def finds(self, line):
        answers = self.type(line).split("Find Response")[1:]
        return sorted(" ".join(re.findall(r"\[(\w+) ?\].* (?:Modality|VerificationFlag)\n", each)) for each in answers)

    def review(self, model, button):
        self.page.goto(f"{self.server.url}/review")
        self.page.select_option("#model", model)
        self.page.locator("#labels button", has_text=re.compile(button, re.IGNORECASE)).click()
        expect(self.page.locator("#empty")).to_be_visible()

    def study_in_orthanc(self, patient):
        with httpx.Client(base_url=f"http://127.0.0.1:{self.ports['8042']}") as orthanc:
            [study] = orthanc.post("/tools/find", json={"Level": "Study", "Query": {"PatientID": patient}}).json()
            for instance in orthanc.get(f"/studies/{study}/instances").json():
                (self.folder / instance["ID"]).write_bytes(orthanc.get(f"/instances/{instance['ID']}/file").content)
                yield self.folder / instance["ID"]


@in_chromium_only
def test_the_manual(page, tmp_path, monkeypatch):
    require_program("/usr/sbin/Orthanc")
    monkeypatch.chdir(tmp_path)
    example = (ROOT / "docs/hospital.md").read_text().replace("\\\n", "")
    reviews = {"Give the image its label": ("chest", "opacity"), "accept the outline": ("fetal-head", "accept")}
    with ExitStack() as running:
        reader = Reader(page, tmp_path, running)
        for prose, commands, shown in re.findall(r"(.*?)```sh\n(.*?)```(?:\n```text\n(.*?)```)?", example, re.DOTALL):
            for asked in filter(lambda words, prose=prose: words in prose, list(reviews)):
                reader.review(*reviews.pop(asked))
            *earlier, last = commands.splitlines()
            for line in earlier if shown else [*earlier, last]:
                reader.type(line)
            if shown:
                expected = sorted(" ".join(line.split()) for line in shown.splitlines())
                wait_until(lambda last=last, expected=expected: reader.finds(last) == expected, pause=0.2)
        assert reviews == {}

        for patient, name, finding in (("PHANTOM-CR", "radiograph", "opacity"), ("PHANTOM-US", "ultrasound", "head")):
            image = read(tmp_path / f"trial/{name}.dcm")
            files = [file for file in reader.study_in_orthanc(patient) if read(file).Modality != image.Modality]
            assert [error for file in files for error in errors_in(file)] == []
            reports = [each for each in map(read, files) if each.Modality == "SR"]
            first, verified = sorted(reports, key=lambda report: report.InstanceNumber)
            assert said(first, "Source image") == said(verified, "Source image") == [image.SOPInstanceUID]
            assert said(first, "Finding") == said(verified, "Finding") == [finding]
            assert said(first, "Guarantee")[0].startswith("With 95%")
            assert predecessors(verified) == [first.SOPInstanceUID]
            assert reader.server.http.get(f"/cases/{image.StudyInstanceUID}").json()["sources"] == ["SCANNER"]
