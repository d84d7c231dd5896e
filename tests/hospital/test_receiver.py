"""The DICOM port, called by DCMTK, and by pynetdicom where a sender must misbehave."""

import json
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file
from pynetdicom import AE
from pynetdicom.sop_class import ModalityWorklistInformationFind, Verification

from demur.errors import InferenceError
from support.databases import query
from support.dicom import as_a_file, disc, instance, items_of, read, said, square
from support.hospital import dcmtk, drained, hospital, storescu
from support.servers import Held, metric, wait_until

BUSY = "Refused: OutOfResources"


def arrivals(server, outcome):
    return metric(server.http, "demur_arrivals_total", door="dicom", outcome=outcome)


def echo(port, *options):
    command = [dcmtk("echoscu"), "-aec", "DEMUR", *options, "127.0.0.1", port]
    return subprocess.run([*map(str, command)], capture_output=True).returncode == 0


@contextmanager
def association(port, *contexts):
    entity = AE("SCANNER")
    for context in contexts or [(uid.SecondaryCaptureImageStorage, uid.ExplicitVRLittleEndian)]:
        entity.add_requested_context(*context)
    opened = entity.associate("127.0.0.1", port, ae_title="DEMUR")
    with closing(opened.dul.socket.socket or socket.socket()):
        yield opened
        opened.release()


def test_the_title_is_the_source_and_the_study_is_the_case(certified, database):
    with hospital([certified], database, quiet_seconds=1) as server:
        first = instance(disc())
        assert echo(server.dicom)
        assert storescu(server.dicom, first, instance(square(), like=first), calling="CT 1") == ["Success"] * 2
        case = server.client.case(first.StudyInstanceUID)
        assert (case.sources, case.images) == (["CT 1"], 2)
        wait_until(lambda: server.client.case(first.StudyInstanceUID).closed)

        storescu(server.dicom, instance(like=first))
        wait_until(lambda: server.client.case(first.StudyInstanceUID).closed)
        changes = [each.change for each in server.client.case(first.StudyInstanceUID).history]
        assert changes[-3:] == ["closed", "reopened", "closed"]
    assert "Nonymous" not in repr([bytes(row[0]) for row in query(database, "SELECT content FROM arrivals")])


def test_a_study_that_was_open_at_a_restart_is_closed_after_it(certified, sqlite):
    image = instance()
    with hospital([certified], sqlite) as server:
        storescu(server.dicom, image)
    with hospital([certified], sqlite, quiet_seconds=0.2) as server:
        wait_until(lambda: server.client.case(image.StudyInstanceUID).closed)


# By the option with which storescu proposes it: a file in that syntax.
SYNTAXES = {
    "-xi": "MR_small_implicit.dcm",
    "-xe": "CT_small.dcm",
    "-xb": "MR_small_bigendian.dcm",
    "-xd": "image_dfl.dcm",
    "-xr": "SC_rgb_rle.dcm",
    "-xy": "SC_rgb_jpeg_dcmtk.dcm",
    "-xs": "SC_rgb_jpeg_gdcm.dcm",
    "-xt": "MR_small_jpeg_ls_lossless.dcm",
    "-xu": "JPEGLSNearLossless_08.dcm",
    "-xv": "MR_small_jp2klossless.dcm",
    "-xw": "JPEG2000.dcm",
}


def test_each_transfer_syntax_gives_the_answer_that_http_gives(digits, sqlite, hook):
    with hospital([digits], sqlite, **hook.settings) as server:
        for option, name in SYNTAXES.items():
            dataset = read(get_testdata_file(name, download=False))
            dataset.SOPInstanceUID = uid.generate_uid()
            assert storescu(server.dicom, dataset, options=[option]) == ["Success"], name
            drained(server)
            [decision] = [each["data"] for each in hook.taken if dataset.SOPInstanceUID in json.dumps(each)]
            assert decision["prediction"]["probability"] == pytest.approx(
                digits.predict(as_a_file(dataset)).probability
            )
    taken_in = [json.loads(row[0])["transfer_syntax"] for row in query(sqlite, "SELECT content FROM arrivals")]
    assert len(set(taken_in)) == len(SYNTAXES)


def test_what_is_negotiated(certified, sqlite, pacs):
    private, image = "1.3.12.2.1107.5.9.1", uid.SecondaryCaptureImageStorage
    proposed = [
        (image, [uid.MPEG2MPML, uid.HTJ2KLossless, uid.JPEGBaseline8Bit]),
        (uid.CTImageStorage, [uid.ImplicitVRLittleEndian, uid.JPEGBaseline8Bit]),
        (private, uid.ExplicitVRLittleEndian),
        (uid.VideoEndoscopicImageStorage, uid.MPEG2MPML),
        (ModalityWorklistInformationFind, uid.ImplicitVRLittleEndian),
    ]
    with hospital([certified], sqlite, pacs) as server, association(server.dicom, *proposed) as opened:
        assert [(each.abstract_syntax, *each.transfer_syntax) for each in opened.accepted_contexts] == [
            (image, uid.HTJ2KLossless),
            (uid.CTImageStorage, uid.ImplicitVRLittleEndian),
            (private, uid.ExplicitVRLittleEndian),
        ]
        assert opened.send_c_store(instance(sop_class=private)).Status == 0
        [reference] = next(items_of(*pacs.documents(1), "Source image")).ReferencedSOPSequence
        assert (arrivals(server, "decided"), reference.ReferencedSOPClassUID) == (1, private)


def test_a_resent_instance_is_decided_once(certified, database, pacs):
    image = instance()
    with hospital([certified], database, pacs) as server:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: storescu(server.dicom, image), range(4))) == [["Success"]] * 4
        assert storescu(server.dicom, image, options=["-xi"], calling="PACS") == ["Success"]
    with hospital([certified], database, pacs) as server:
        image.InstitutionName = "As a PACS adds"
        assert storescu(server.dicom, image) == ["Success"]
        drained(server)
    assert query(database, "SELECT count(*) FROM decisions") == [(1,)]
    assert len(pacs.documents(1)) == 1


def test_a_uid_that_is_used_again_hides_no_image(certified, sqlite, pacs):
    first = instance(disc())
    same = {"SOPInstanceUID": first.SOPInstanceUID, "like": first}
    moved, other_pixels = instance(first.pixel_array, PatientID="CORRECTED", **same), instance(square(), **same)
    with hospital([certified], sqlite, pacs) as server:
        storescu(server.dicom, first, moved, other_pixels)
        reports = pacs.documents(3)
    assert [each.PatientID for each in reports] == [first.PatientID, "CORRECTED", first.PatientID]
    assert len({each.SeriesInstanceUID for each in reports[:2]}) == 2


def test_what_is_no_image_is_acknowledged_and_skipped(heads, sqlite, pacs):
    others = [
        get_testdata_file(name, download=False) for name in ("test-SR.dcm", "rtdose_1frame.dcm", "waveform_ecg.dcm")
    ]
    state = instance(sop_class=uid.GrayscaleSoftcopyPresentationStateStorage, PixelData=None)
    with hospital([heads], sqlite, pacs, quiet_seconds=600) as server:
        storescu(server.dicom, instance())
        server.client.give_verdict(server.client.reviews().reviews[0].decision_id, "accept")
        own = pacs.documents(3)
        assert storescu(server.dicom, *own, state, *map(read, others)) == ["Success"] * 7
        assert (arrivals(server, "no_image"), len(server.client.cases().cases)) == (7, 1)
        drained(server)
    assert len(pacs.files()) == 3


def test_an_image_that_cannot_be_read_gets_one_report_that_says_so(certified, database, pacs):
    sound = instance()
    faulty = {
        "truncated": instance(like=sound, Rows=17),
        "no pixel data": instance(like=sound, PixelData=None),
        "several frames": instance(np.stack([disc(), disc()]), like=sound),
        "The limit is": instance(like=sound, Rows=20_000, Columns=20_000),
    }
    with hospital([certified], database, pacs) as server:
        assert storescu(server.dicom, *faulty.values(), *faulty.values()) == ["Success"] * 8
        assert len(server.client.case(sound.StudyInstanceUID).unreadable_images) == 4
        storescu(server.dicom, instance(like=sound, SOPInstanceUID=faulty["no pixel data"].SOPInstanceUID))
        assert server.client.case(sound.StudyInstanceUID).unreadable == 3
        drained(server)
    *reports, of_the_mended = pacs.documents(5)
    for (cause, image), report in zip(faulty.items(), reports, strict=True):
        assert (said(report, "Status"), said(report, "Source image")) == (["needs review"], [image.SOPInstanceUID])
        assert cause in said(report, "Reason")[0] and not said(report, "Finding")
    assert said(of_the_mended, "Decision id")


def test_an_instance_over_the_size_limit_is_refused_and_reported(certified, sqlite, pacs):
    large = instance(np.zeros((1500, 1500), np.uint8))
    with hospital([certified], sqlite, pacs, max_body_bytes=100_000) as server:
        assert storescu(server.dicom, large, instance()) == ["Error: CannotUnderstand", "Success"]
        report, _ = pacs.documents(2)
    assert (report.PatientID, "100,000 bytes" in said(report, "Reason")[0]) == (large.PatientID, True)


def test_routes(certified, digits, heads, sqlite, caplog):
    routes = ["fetal-head:title=HEADS", "digits:modality=dx;description=*[PA]?", "shapes:modality=OT"]
    sent = [
        ("HEADS", instance(), "fetal-head"),
        ("DEMUR", instance(), "shapes"),
        ("DEMUR", instance(Modality="DX", SeriesDescription="Chest [PA]2"), "digits"),
        ("DEMUR", instance(Modality="DX", SeriesDescription="Chest P2"), None),
        ("DEMUR", instance(Modality=None), None),
    ]
    with hospital([certified, digits, heads], sqlite, dicom_route=routes) as server:
        for title, image, _ in sent:
            assert storescu(server.dicom, image, called=title) == ["Success"]
        assert storescu(server.dicom, instance(), called="ANOTHER") == ["Called AE Title Not Recognized"]
        decided = {each.case: each.model for each in server.client.cases().cases}
        assert decided == {image.StudyInstanceUID: model for _, image, model in sent if model}
        assert arrivals(server, "unrouted") == 2
    assert "sent to 'DEMUR' with modality DX" in caplog.text


def test_under_overload_the_sender_must_retry_and_until_then_the_study_has_no_call(caller, sqlite):
    held, first = Held(caller), instance(square())
    second = instance(square(), like=first)
    with hospital([held], sqlite, max_queue=1, quiet_seconds=0.3) as server, ThreadPoolExecutor() as pool:
        in_hand = pool.submit(storescu, server.dicom, first)
        wait_until(lambda: held.batches)
        assert storescu(server.dicom, second) == [BUSY]
        held.go.set()
        assert in_hand.result() == ["Success"]
        wait_until(lambda: server.client.case(first.StudyInstanceUID).closed)
        assert "incomplete" in server.client.case(first.StudyInstanceUID).reasons

        assert storescu(server.dicom, second, options=["-xi"]) == ["Success"]
        wait_until(lambda: server.client.case(first.StudyInstanceUID).closed)
        case = server.client.case(first.StudyInstanceUID)
        assert (case.images, case.unreadable, "incomplete" in case.reasons) == (2, 0, False)


def test_an_image_on_which_the_model_fails_twice_gets_a_report(certified, sqlite, pacs):
    held, image = Held(certified), instance()
    held.go.set()
    with hospital([held], sqlite, pacs) as server:
        held.fault = lambda images: images if len(held.batches) % 2 == 0 else fail()  # its own check passes
        assert storescu(server.dicom, image, image) == [BUSY, "Success"]
        [report] = pacs.documents(1)
    assert (said(report, "Status"), "Not a number" in said(report, "Reason")[0]) == (["needs review"], True)


def fail():
    raise InferenceError("Not a number.")


def test_studies_close_while_the_store_is_full_since_that_makes_room(caller, sqlite):
    images = [instance(square())]
    images += [instance(square(), like=images[0]) for _ in range(11)]
    room = sum(len(as_a_file(image)) for image in images) + 500
    with hospital([caller], sqlite, max_stored_image_bytes=room, quiet_seconds=3) as server:
        later = instance(np.kron(square(), np.ones((2, 2, 1), np.uint8)))
        assert storescu(server.dicom, *images, later) == [*["Success"] * 12, BUSY]
        wait_until(lambda: storescu(server.dicom, later) == ["Success"], pause=0.2)


def test_with_the_database_down_the_sender_must_retry(certified, postgres, pacs):
    images = instance(), instance(Rows=17)
    with hospital([certified], postgres.new_database(), pacs) as server:
        postgres.stop()
        try:
            assert storescu(server.dicom, *images) == [BUSY] * 2
        finally:
            postgres.start()
        assert storescu(server.dicom, *images) == ["Success"] * 2
        assert [each.PatientID for each in pacs.documents(2)] == [each.PatientID for each in images]


def test_only_the_listed_callers_get_in(certified, sqlite):
    with hospital([certified], sqlite, dicom_callers="NEAR@127.0.0.0/8,FAR@192.0.2.7,ANYWHERE") as server:
        let_in = {title: echo(server.dicom, "-aet", title) for title in ("NEAR", "FAR", "ANYWHERE", "OTHER")}
        assert let_in == {"NEAR": True, "FAR": False, "ANYWHERE": True, "OTHER": False}
    with hospital([certified], sqlite, dicom_callers="FAR@192.0.2.7") as server:
        assert not echo(server.dicom, "-aet", "FAR")


def wait_until_dropped(connection):
    connection.settimeout(60)
    with suppress(ConnectionError):
        while connection.recv(1024):
            pass


def test_associations_and_their_idle_time_have_limits(certified, sqlite):
    with hospital([certified], sqlite, dicom_max_associations=1) as server:
        with association(server.dicom, (Verification,)):
            assert storescu(server.dicom, instance()) == ["Local Limit Exceeded"]
        wait_until(lambda: echo(server.dicom))
    with hospital([certified], sqlite, dicom_idle_seconds=0.3) as server, association(server.dicom) as idle:
        wait_until(lambda: idle.is_aborted)


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET / HTTP/1.1\r\n\r\n", struct.pack(">BBL", 1, 0, 2**32 - 1), struct.pack(">BBL", 1, 0, 100) + b"half"],
    ids=["nothing", "http", "a huge PDU", "half a PDU"],
)
def test_a_connection_that_speaks_no_dicom_is_dropped_and_frees_its_place(certified, sqlite, sent):
    with hospital([certified], sqlite, upload_timeout_seconds=1, dicom_max_associations=1) as server:
        with socket.create_connection(("127.0.0.1", server.dicom)) as connection:
            connection.sendall(sent)
            wait_until_dropped(connection)
        wait_until(lambda: storescu(server.dicom, instance()) == ["Success"])


def test_a_stop_answers_the_image_in_hand_and_waits_for_no_idle_sender(certified, sqlite):
    held = Held(certified)
    with ThreadPoolExecutor() as pool, hospital([held], sqlite, dicom_idle_seconds=600) as server:
        in_hand = pool.submit(storescu, server.dicom, instance())
        wait_until(lambda: held.batches)
        with association(server.dicom) as idle:
            stopping = pool.submit(server.app.state.doors.close)
            wait_until(lambda: not echo(server.dicom))
            held.go.set()
            stopping.result()
            assert in_hand.result() == ["Success"]
            wait_until(lambda: idle.is_aborted)
