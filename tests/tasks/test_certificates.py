"""Seeded simulations of the certificates for findings and for masks, each beside a wrong method that fails them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, xlogy

from demur.certify.promises import Outcomes, Target, has_large_groups
from demur.certify.questions import QuestionTrial, target_for
from demur.certify.thresholds import certify
from demur.runtime.moments import finding_moments
from demur.schema import Guarantee
from demur.tasks import FindingsTask, MaskTask
from demur.watch.audit import Audit, Terms
from demur.watch.readers import Panel, Reading
from demur.watch.tally import Drawn

SEVEN = FindingsTask(tuple("abcdefg"), "sigmoid")
ASKED = Guarantee(max_error=0.05, confidence=0.9)
RUNS = 150


def run(question, among, tuning, certifying, *, least_positives=0):
    target = replace(target_for(question, among), every_image=has_large_groups(tuning))
    trial = QuestionTrial(question, target, tuning, certifying, certifying)
    return trial.run(least_positives=least_positives, noun="patient")


def outcomes(rng, chance, patients, images_each=1, *, prevalence=0.3, scores=None):
    """All of a patient's images are right, or wrong, together."""
    units = np.repeat(np.arange(patients), images_each)
    truth, wrong = (rng.random(patients) < prevalence)[units], (rng.random(patients) < chance)[units]
    scores = np.zeros(patients) if scores is None else scores
    return Outcomes(scores[units], np.ones(len(units), bool), (truth ^ wrong).astype(int), truth.astype(int), units)


def test_all_findings_hold_together_at_the_stated_confidence():
    """Each of the seven errs just too often, so any certificate is false."""
    rng, questions = np.random.default_rng(0), SEVEN.questions(SEVEN.completed(ASKED))
    shared = alone = 0
    for _ in range(RUNS):
        data = [(question, outcomes(rng, 0.051, 100), outcomes(rng, 0.051, 1500)) for question in questions]
        shared += any(run(question, 7, *sets).threshold is not None for question, *sets in data)
        alone += any(run(question, 1, *sets).threshold is not None for question, *sets in data)
    assert shared <= 0.1 * RUNS + 5
    assert alone > 0.25 * RUNS


@pytest.mark.parametrize("images_each", [1, 5])
def test_a_good_finding_passes_beside_a_bad_one_and_a_rare_one(images_each):
    rng, question = np.random.default_rng(1), SEVEN.questions(SEVEN.completed(ASKED))[0]

    def result(chance, prevalence):
        sets = [outcomes(rng, chance, patients, images_each, prevalence=prevalence) for patients in (200, 600)]
        return run(question, 7, *sets, least_positives=SEVEN.least_positives).result

    assert result(0.005, 0.3) == 0
    assert result(0.12, 0.3) == "The images that tested it did not show its promise kept."
    assert result(0, 0.004).startswith("Too few positives")
    assert result(0, 0.996).startswith("Too few negatives")


def test_a_miss_rate_holds_for_each_finding_with_clustered_images():
    """The model misses 22% of what is there, which a low error rate would hide."""
    rng = np.random.default_rng(2)
    guarantee = SEVEN.completed(Guarantee(max_error=0.2, confidence=0.9, max_miss=dict.fromkeys("abcdefg", 0.2)))

    def missing(patients):
        found = outcomes(rng, 0.22, patients, 6)
        return replace(found, predicted=found.predicted * found.truth)

    by_patient = by_image = 0
    for _ in range(60):
        data = [(question, missing(60), missing(200)) for question in SEVEN.questions(guarantee)]
        by_patient += any(run(question, 7, *sets).threshold is not None for question, *sets in data)
        apart = [(question, *(replace(each, units=np.arange(len(each))) for each in sets)) for question, *sets in data]
        by_image += any(run(question, 7, *sets).threshold is not None for question, *sets in apart)
    assert by_patient <= 6 and by_image > 18


def test_images_with_no_label_that_abstain_do_not_thin_out_the_misses():
    """It misses 10 of 100, and is unsure of the 150 on which the readers could not tell."""
    truth, said = np.repeat([0, 1, 1, 1], [2000, 90, 10, 150]), np.repeat([0, 1, 0, 0], [2000, 90, 10, 150])
    unlabelled = np.arange(2250) >= 2100
    guessed = Outcomes(0.5 * unlabelled, np.ones(2250, bool), said, truth, np.arange(2250), unlabelled)
    target, tuning = Target(0.05, 0.95, max_miss={1: 0.08}), guessed.among(~unlabelled)
    assert certify(tuning, guessed, target) is None
    assert certify(tuning, replace(guessed, unlabelled=np.zeros(2250, bool)), target) is not None


@pytest.mark.parametrize("images_each", [1, 8])
def test_few_outlines_fall_below_the_dice_by_patient(images_each):
    """An outline of score s is bad with a chance of 0.4 s^3, so 0.1 t^3 of those up to a threshold t are."""
    rng, task = np.random.default_rng(3), MaskTask(("background", "head"))
    [question] = task.questions(task.completed(ASKED))

    def drawn(patients):
        scores = rng.random(patients)
        found = outcomes(rng, 0.4 * scores**3, patients, images_each, prevalence=0, scores=scores)
        return replace(found, predicted=found.truth, truth=found.predicted)

    def wrong_method(tuning, certifying):
        """It takes a patient's images for independent, or a threshold that merely looks good."""
        apart = [replace(each, units=np.arange(len(each))) for each in (tuning, certifying)]
        trial = QuestionTrial(question, target_for(question, 1), *apart, apart[1])
        return trial.run(least_positives=0, noun="image", promises_nothing=images_each == 1)

    runs = [(drawn(200), drawn(400)) for _ in range(RUNS)]
    honest = np.array([run(question, 1, *sets).threshold or 0 for sets in runs])
    naive = np.array([wrong_method(*sets).threshold or 0 for sets in runs])
    assert np.mean(0.1 * honest**3 > 0.05) <= 0.1 and np.mean(honest > 0) > 0.7
    assert np.mean(0.1 * naive**3 > 0.05) > 0.15


def test_the_moments_of_findings():
    logits = np.random.default_rng(4).normal(0, 3, (9, 2, 5))
    draws, found = expit(logits), finding_moments(logits, "sigmoid")

    def entropy(p):
        return -xlogy(p, p) - xlogy(1 - p, 1 - p)

    assert found.mean == pytest.approx(draws.mean(0)) and found.variance == pytest.approx(draws.var(0))
    assert found.entropy == pytest.approx(entropy(draws.mean(0)))
    assert found.mutual_information == pytest.approx(found.entropy - entropy(draws).mean(0))


def panel_of(*values):
    return Panel([Reading(n, 0, f"r{n}", value, True, False, 1 if n else None) for n, value in enumerate(values)])


def test_readers_who_slip_are_outvoted_finding_by_finding():
    """The model is always right. Each reader slips on a tenth of the findings, so most readings differ somewhere."""
    rng, terms = np.random.default_rng(5), Terms.of_a_task(SEVEN.completed(ASKED), SEVEN)
    opinion = SEVEN.join(["absent"] * 7)

    def read():
        return SEVEN.join(["present" if slips else "absent" for slips in rng.random(7) < 0.1])

    by_finding, by_whole_reading = [], []
    for _ in range(2500):
        readings = [read()]
        while len(readings) < 3 and panel_of(*readings).disputes([opinion], SEVEN):
            readings.append(read())
        whole = panel_of(panel_of(*readings).evidence_on(opinion).value)
        for sample, panel in ((by_finding, panel_of(*readings)), (by_whole_reading, whole)):
            sample += Drawn.each_question(panel, SEVEN, None, opinion, confident=True, weight=1)
    audit = Audit(terms, terms.tally(by_finding))
    assert (audit.tally.drawn, audit.conclusion) == (2500, "kept")
    assert Audit(terms, terms.tally(by_whole_reading)).conclusion != "kept"


def audit_of(wrong):
    """`wrong` is [images, findings], and the model always says that each is absent."""
    task = FindingsTask(SEVEN.labels[: wrong.shape[1]], "sigmoid")
    terms = Terms.of_a_task(task.completed(ASKED), task)
    drawn = [Drawn(None, "absent", True, True, "present" if each else "absent") for each in wrong.ravel()]
    return Audit(terms, terms.tally(drawn))


def test_findings_share_the_risk_of_a_false_alarm():
    """Five errors in a row are just enough for one finding's alarm, and six for that of one among seven."""

    def conclusion(findings, errors):
        wrong = np.zeros((300 + errors, findings), bool)
        wrong[300:, 0] = True
        return audit_of(wrong).conclusion

    assert (conclusion(1, 5), conclusion(7, 5), conclusion(7, 6)) == ("broken", "inconclusive", "broken")
    assert audit_of(np.zeros((1, 7), bool)).terms.confidence == pytest.approx(1 - 0.01 / 7)


def test_an_audit_reports_while_its_only_image_is_settled_in_part():
    terms, opinion = Terms.of_a_task(SEVEN.completed(ASKED), SEVEN), SEVEN.join(["absent"] * 7)
    panel = replace(panel_of(SEVEN.join(["present"] + ["absent"] * 6)), awaits_a_reader=True)
    audit = Audit(terms, terms.tally(Drawn.each_question(panel, SEVEN, None, opinion, confident=True, weight=1)))
    assert audit.report(1).unreviewed == 1 and audit.verdicts_needed > 100
