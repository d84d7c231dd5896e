"""What reaches the PACS. `Pacs.documents` has dciodvfy check each one."""

import runpy
from base64 import b64decode
from io import BytesIO
from pathlib import Path

import highdicom
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.data import get_charset_files

from demur.client import Client
from support import ROOT
from support.dicom import as_a_file, disc, instance, predecessors, read, said, square, unfamiliar, verifiers
from support.hospital import drained, hospital, storescu
from support.laboratory import KEYS, waiting_for
from support.servers import wait_until
from support.slides import SIZE

PHANTOMS = runpy.run_path(ROOT / "examples/draw_phantoms.py")
PLACE = {
    "FrameOfReferenceUID": "2.25.7",
    "ImagePositionPatient": [-12.5, 40, 7.25],
    "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
    "PixelSpacing": [0.4, 0.5],
}


def sure(predictor, draw, **options):
    """An image that the model answers."""
    images = iter(lambda: instance(draw(), **options), None)
    return next(image for image in images if not predictor.predict(as_a_file(image)).abstain)


def a_head():
    return PHANTOMS["as_bytes"](PHANTOMS["ultrasound"](np.random.default_rng(0)))[:, 25:]


def as_reader(server, name):
    return Client(server.url, api_key=f"{name}-key")


def test_an_answer(certified, sqlite, pacs):
    image = sure(certified, disc, PatientComments="Not needed", IssuerOfPatientID="NORTH")
    with hospital([certified], sqlite, pacs) as server:
        storescu(server.dicom, image)
        [report] = pacs.documents(1)
        prediction = server.client.decision(*said(report, "Decision id")).prediction
    for keyword in ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"):
        assert report[keyword] == image[keyword]
    for keyword in ("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"):
        assert report[keyword] == image[keyword]
    assert report.SeriesInstanceUID != image.SeriesInstanceUID and "PatientComments" not in report
    evidence = highdicom.sr.srread(pacs.files()[0]).get_evidence()
    assert evidence == [(image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID, image.SOPClassUID)]
    assert (said(report, "Finding"), verifiers(report), report.PreliminaryFlag) == (["disc"], [], "PRELIMINARY")
    moments = [*said(report, "Probability"), *said(report, "Variance")]
    assert moments == pytest.approx([prediction.probability, prediction.variance], rel=1e-6)
    assert said(report, "Guarantee") == ["With 95% confidence, at most 2% of answers are wrong."]
    assert [*said(report, "Algorithm Name"), *said(report, "Algorithm Version")] == ["shapes", certified.info.version]


def test_an_answer_whose_guarantee_is_withdrawn_says_so(certified, sqlite, pacs):
    with hospital([certified], sqlite, pacs, sources="ANOTHER") as server:
        storescu(server.dicom, sure(certified, disc))
        assert said(pacs.documents(1)[0], "Guarantee") == ["None: it is withdrawn, as drifted."]


def test_an_abstention_gives_no_finding_and_each_verdict_follows_the_last(certified, database, pacs):
    with hospital([certified], database, pacs, **KEYS) as server, as_reader(server, "first") as reader:
        storescu(server.dicom, instance(unfamiliar()))
        [decision] = waiting_for(reader)
        reader.give_verdict(decision, "disc", comment="Ask Nonymous")
        reader.give_verdict(decision, "disc", comment="No news")
        reader.give_verdict(decision, "square")
        reader.withdraw_verdict(decision)
        reader.give_verdict(decision, None)
        reports = pacs.documents(5)
    assert not any(word in str(reports[0]) for word in ("disc", "square", "Probability", "Variance"))
    assert [(said(each, "Status")[0], said(each, "Finding"), verifiers(each)) for each in reports] == [
        ("needs review", [], []),
        ("read by a person", ["disc"], ["first"]),
        ("read by a person", ["square"], ["first"]),
        ("needs review", [], []),
        ("needs review", [], ["first"]),
    ]
    assert [each.PreliminaryFlag == "FINAL" for each in reports] == [False, True, True, False, False]
    assert [predecessors(each) for each in reports] == [[], *([each.SOPInstanceUID] for each in reports[:-1])]
    assert "Ask Nonymous" not in str(reports[1])


def test_a_verified_report_holds_nothing_of_the_model_and_a_second_reader_who_agrees_sends_none(
    certified, sqlite, pacs
):
    with hospital([certified], sqlite, pacs, audit_rate=1, **KEYS) as server:
        storescu(server.dicom, sure(certified, disc))
        for name in ("first", "second"):
            with as_reader(server, name) as reader:
                reader.give_verdict(*waiting_for(reader), "square")
        drained(server)
    _, verified = pacs.documents(2)
    assert (said(verified, "Finding"), said(verified, "Probability"), said(verified, "Guarantee")) == (
        ["square"],
        [],
        [],
    )


def test_labels_and_readers_names_stay_text(tiny, sqlite, pacs):
    name = "Dr\\Ünï=cödé^" + "é" * 40
    with hospital([tiny], sqlite, pacs, audit_rate=1, reviewer_keys=f"{name}:first-key") as server:
        storescu(server.dicom, instance())
        with as_reader(server, "first") as reader:
            reader.give_verdict(*waiting_for(reader), tiny.info.labels[1])
        _, verified = pacs.documents(2)
    assert (said(verified, "Finding"), said(verified, "Reader")) == ([tiny.info.labels[1]], [name])
    assert verifiers(verified)[0].startswith("Dr Ünï cödé^é")


def test_names_in_any_character_set_survive(digits, sqlite, pacs):
    files = [Path(file) for file in sorted(get_charset_files("chr*.dcm")) if "PixelData" in read(file)]
    images = [read(file) for file in files]
    assert len({str(image.SpecificCharacterSet) for image in images}) >= 10
    with hospital([digits], sqlite, pacs) as server:
        storescu(server.dicom, *files)
        drained(server)
    reports = {
        (said(report, "Source image")[0], report.PatientID): report for report in pacs.documents(len(pacs.files()))
    }
    for image in images:
        assert str(reports[image.SOPInstanceUID, image.PatientID].PatientName) == str(image.PatientName)


def test_names_that_are_long_undeclared_or_malformed_survive_too(certified, sqlite, pacs):
    long = "Константинопольская^Александра^Владимировна"
    names = {
        long: instance(SpecificCharacterSet="ISO_IR 144", PatientName=long, AccessionNumber="Заказ-номер-12"),
        "Ärger^Zoë": instance(PatientName="Ärger^Zoë".encode()),
        "Müller^Zoë": instance(PatientName="Müller^Zoë".encode("latin-1")),
        "Nonymous^Šárka": instance(SpecificCharacterSet="ISO_IR 100", PatientName="Nonymous^Šárka".encode("cp1252")),
        "Nonymous^A^^^Jr L": instance(PatientName="Nonymous^A^^^Jr^^L"),
        "Nonymous^A Alias^B": instance(PatientName="Nonymous^A\\Alias^B"),
    }
    with hospital([certified], sqlite, pacs) as server:
        storescu(server.dicom, *names.values())
        reports = pacs.documents(len(names))
    assert [str(report.PatientName) for report in reports] == list(names)
    assert reports[0].AccessionNumber == "Заказ-номер-12"


def test_a_file_that_lacks_attributes_or_has_faulty_ones_gets_a_sound_report(certified, sqlite, pacs):
    required = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID")
    ids = ("StudyInstanceUID", "SeriesInstanceUID", "AccessionNumber", "Modality")
    bare = [instance(**dict.fromkeys(required + ids)) for _ in range(2)]
    old = instance(StudyDate="1997.04.24", StudyTime="14:04:38", PatientSex="m")
    wrong = {
        "PatientBirthDate": "19800230",
        "StudyTime": "250000",
        "PatientSex": "Unknown",
        "AccessionNumber": "1" * 17,
    }
    with hospital([certified], sqlite, pacs) as server:
        assert storescu(server.dicom, *bare, old, instance(**wrong)) == ["Success"] * 4
        first, second, mended, emptied = pacs.documents(4)
    assert first.StudyInstanceUID != second.StudyInstanceUID and first.PatientID == ""
    assert (mended.StudyDate, mended.StudyTime, mended.PatientSex) == ("19970424", "140438", "M")
    assert [emptied[keyword].value for keyword in wrong] == [""] * 4


def enhanced():
    """Its place is in functional groups."""
    groups = Dataset()
    for name, keyword in zip(("PlanePosition", "PlaneOrientation", "PixelMeasures"), list(PLACE)[1:], strict=True):
        setattr(groups, f"{name}Sequence", [Dataset()])
        setattr(groups[f"{name}Sequence"][0], keyword, PLACE[keyword])
    attributes = {"FrameOfReferenceUID": "2.25.7", "SharedFunctionalGroupsSequence": [groups], "NumberOfFrames": 1}
    return instance(a_head(), sop_class=uid.EnhancedMRImageStorage, **attributes)


@pytest.mark.parametrize(
    ("make", "has_a_place"),
    [
        (lambda: instance(a_head(), sop_class=uid.UltrasoundImageStorage, LossyImageCompression="01"), False),
        (lambda: instance(a_head(), sop_class=uid.MRImageStorage, **PLACE), True),
        (enhanced, True),
        (lambda: instance(a_head(), sop_class="1.2.840.10008.5.1.4.1.1.6"), False),
        (lambda: instance(a_head(), sop_class=uid.CTImageStorage, **PLACE | {"FrameOfReferenceUID": None}), False),
        (lambda: instance(a_head(), **PLACE | {"ImageOrientationPatient": [0] * 6}), False),
    ],
    ids=[
        "ultrasound",
        "a slice",
        "enhanced",
        "a retired class",
        "no frame of reference",
        "a faulty place",
    ],
)
def test_a_segmentation_lies_exactly_over_its_image(heads, sqlite, pacs, make, has_a_place):
    image = make()
    with hospital([heads], sqlite, pacs) as server:
        storescu(server.dicom, image)
        segmentation, report = pacs.documents(2)
    mask = heads.predict(as_a_file(image)).mask
    drawn = np.asarray(Image.open(BytesIO(b64decode(mask.png))))
    assert drawn.any() and np.array_equal(segmentation.pixel_array, drawn)
    opened = highdicom.seg.segread(pacs.files()[0])
    assert np.array_equal(opened.get_pixels_by_source_instance([image.SOPInstanceUID]).squeeze(), drawn)
    [frame] = segmentation.PerFrameFunctionalGroupsSequence
    [source] = frame.DerivationImageSequence[0].SourceImageSequence
    assert (source.ReferencedSOPClassUID, source.SpatialLocationsPreserved) == (image.SOPClassUID, "YES")
    assert (segmentation.PatientID, segmentation.SegmentSequence[0].SegmentLabel) == (image.PatientID, "head")
    assert ("FrameOfReferenceUID" in segmentation) == has_a_place
    if has_a_place:
        [shared] = segmentation.SharedFunctionalGroupsSequence
        place = frame.PlanePositionSequence[0], shared.PlaneOrientationSequence[0], shared.PixelMeasuresSequence[0]
        assert [each.get(keyword) for each, keyword in zip((segmentation, *place), PLACE, strict=True)] == [
            *PLACE.values()
        ]
    evidence = {uids[2:] for uids in highdicom.sr.srread(pacs.files()[1]).get_evidence()}
    assert evidence == {(each.SOPInstanceUID, each.SOPClassUID) for each in (image, segmentation)}
    assert said(report, "Referenced Segment") == [segmentation.SOPInstanceUID]
    assert said(report, "Area") == [pytest.approx(mask.areas["head"].mm2 or drawn.sum())]


def test_an_outline_that_the_model_doubts_goes_out_only_once_it_is_accepted(heads, sqlite, pacs):
    with hospital([heads], sqlite, pacs) as server:
        storescu(server.dicom, instance(unfamiliar()))
        [decision] = waiting_for(server.client)
        for verdict in ("reject", "accept", "reject", "accept"):
            server.client.give_verdict(decision, verdict)
        documents = pacs.documents(6)
    assert [each.Modality for each in documents] == ["SR", "SR", "SEG", "SR", "SR", "SR"]
    assert [(said(each, "Outline"), len(said(each, "Area"))) for each in documents if each.Modality == "SR"] == [
        ([], 0),
        *[(["rejected"], 0), (["accepted"], 1)] * 2,
    ]


def test_the_public_files(shared, heads, sqlite, pacs, tmp_path):
    files = sorted((shared / "images/dicom").glob("*.dcm"))
    with hospital([heads], sqlite, pacs, inbox=tmp_path / "inbox", inbox_settle_seconds=0.05, audit_rate=1) as server:
        for file in files:
            (tmp_path / "inbox" / file.name).write_bytes(file.read_bytes())
        wait_until(lambda: not list((tmp_path / "inbox").glob("*.dcm")))
        for decision in waiting_for(server.client):
            server.client.give_verdict(decision, "accept")
        pacs.documents(3 * len(files) - 2)  # one has several frames


# Cases


def a_study(caller, discs, **options):
    first = sure(caller, square, **options)
    return [first, *(sure(caller, disc if number < discs else square, like=first) for number in range(SIZE - 1))]


def look_until_done(reader, study, label):
    reader.close_case(study)
    while reader.case(study).state == "waiting":
        reader.give_verdict(waiting_for(reader, case=study)[0], label)


def test_a_call_follows_the_reports_on_its_images_and_is_verified_only_if_someone_looked(caller, database, pacs):
    positive, negative = a_study(caller, discs=2), a_study(caller, discs=0)
    with hospital([caller], database, pacs, quiet_seconds=600, **KEYS) as server, as_reader(server, "first") as reader:
        storescu(server.dicom, *positive)
        look_until_done(reader, positive[0].StudyInstanceUID, "disc")
        storescu(server.dicom, *negative)
        reader.close_case(negative[0].StudyInstanceUID)
        *of_images, verdict, call = pacs.documents(2 * SIZE + 3)[: SIZE + 2]
        by_the_model = read(pacs.files()[-1])
        assert (said(call, "Conclusion"), verifiers(call), said(call, "Finding")) == (
            ["positive for disc"],
            ["first"],
            [],
        )
        latest = {said(report, "Source image")[0]: report.SOPInstanceUID for report in (*of_images, verdict)}
        assert (said(call, "Source image"), predecessors(call)) == (list(latest), list(latest.values()))
        assert "are called negative" in said(call, "Guarantee")[0]
        assert (said(by_the_model, "Conclusion"), verifiers(by_the_model)) == (["negative for disc"], [])

        storescu(server.dicom, sure(caller, disc, like=negative[0]))
        _, reopened = pacs.documents(2 * SIZE + 5)[-2:]
    assert (said(reopened, "Status"), predecessors(reopened)) == (["needs review"], [by_the_model.SOPInstanceUID])


def test_a_negative_call_that_people_settled_says_how_much_they_read(caller, sqlite, pacs):
    study = a_study(caller, discs=1)
    with hospital([caller], sqlite, pacs, quiet_seconds=600) as server:
        storescu(server.dicom, *study)
        look_until_done(server.client, study[0].StudyInstanceUID, "square")
        drained(server)
    call, looks = read(pacs.files()[-1]), caller.case_rule.depth
    assert (said(call, "Conclusion"), verifiers(call)) == (["negative for disc"], ["anonymous"])
    assert said(call, "Basis") == [f"The model ranked {SIZE} images by suspicion, and people read {looks} of them."]


@pytest.mark.parametrize(
    ("all_have", "the_last_has"),
    [
        ({}, {"PatientID": "ANOTHER"}),
        ({}, {"IssuerOfPatientID": "SOUTH"}),
        ({"PatientID": ""}, {"PatientName": "An^Other"}),
    ],
)
def test_a_call_lands_on_no_patient_if_its_case_has_several(caller, sqlite, pacs, hook, all_have, the_last_has):
    study = a_study(caller, discs=0, **all_have)
    study[-1].update(the_last_has)
    with hospital([caller], sqlite, pacs, quiet_seconds=600, **hook.settings) as server:
        storescu(server.dicom, *study)
        look_until_done(server.client, study[0].StudyInstanceUID, "square")
        drained(server)
    calls = [read(file) for file in pacs.files()[-2:]]
    assert [len(said(each, "Source image")) for each in calls] == [SIZE - 1, 1]
    assert [(said(each, "Reason"), said(each, "Conclusion")) for each in calls] == [(["several patients"], [])] * 2
    assert hook.taken[-1]["data"].items() >= {"call": None, "reasons": ["several_patients"], "guarantee": None}.items()


def test_without_a_call_a_study_that_closes_adds_no_report(certified, sqlite, pacs):
    with hospital([certified], sqlite, pacs, quiet_seconds=0.1) as server:
        storescu(server.dicom, image := sure(certified, disc))
        wait_until(lambda: server.client.case(image.StudyInstanceUID).closed)
        drained(server)
    assert len(pacs.files()) == 1


def test_one_report_for_each_study(certified, database, pacs):
    first = sure(certified, disc)
    study = first, instance(unfamiliar(), like=first), instance(unfamiliar(), like=first), instance(like=first, Rows=17)
    with hospital([certified], database, pacs, dicom_reports="study") as server:
        storescu(server.dicom, instance(like=first, SOPInstanceUID=first.SOPInstanceUID, Rows=17), *study)
        early, late = waiting_for(server.client)
        server.client.give_verdict(early, "square")
        server.client.close_case(first.StudyInstanceUID)
        server.client.give_verdict(late, "disc")
        drained(server)
    before, of_the_study, after = pacs.documents(3)
    assert said(of_the_study, "Source image") == [image.SOPInstanceUID for image in study]
    assert said(of_the_study, "Status") == ["answered by the model", "read by a person", "needs review", "needs review"]
    assert (said(of_the_study, "Finding"), verifiers(of_the_study)) == (["disc", "square"], [])
    assert (predecessors(of_the_study), predecessors(after)) == ([before.SOPInstanceUID], [of_the_study.SOPInstanceUID])
    assert verifiers(after) == ["anonymous"]
