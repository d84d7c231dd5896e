"""Programs written against the released clients. Each runs in a process that sees only its own release."""

import subprocess
import sys

from release import FIRST, SECOND


def run_with_client(release, program):
    """The words that it prints."""
    heading = f"from demur import client\nassert {release.name!r} in client.__file__\n"
    return subprocess.check_output([sys.executable, "-c", heading + program], cwd=release / "client", text=True).split()


def use_first_client(url):
    """The server's first model is digits."""
    program = f"""
with client.Client({url!r}) as http:
    answer, refusal = http.predict_many(["../images/clear.png", b"text"], draws=True)
    print(answer.label, answer.guarantee.max_error, type(refusal).__name__, http.models()[0].name)
"""
    assert run_with_client(FIRST, program) == ["7", "0.002", "ImageRejectedError", "digits"]


def use_second_client(url):
    """The server has that release's model `plain`, and a database in which it audits every image."""
    program = f"""
with client.Client({url!r}) as http:
    options = dict(model="plain", source="north", case="a/b", draws=True)
    answer, refusal = http.predict_many(["../images/disc.png", b"text"], **options)
    print(answer.label, answer.guarantee.max_error, answer.watch.status, type(refusal).__name__)
    [review] = http.claim(case="a/b").reviews
    print(review.source, http.reviews(case="a/b").waiting, http.image(review.decision_id)[1:4].decode())
    print(http.give_verdict(review.decision_id, "disc").verdict.label, http.case("a/b").reviewed)
    print(http.watch("plain").audit.verdicts, http.withdraw_verdict(review.decision_id).waiting)
    print(http.reload("plain").version == answer.model.version, "plain" in [model.name for model in http.models()])
    print(http.erase_case("a/b").images, http.decision(answer.decision_id).case)
"""
    assert run_with_client(SECOND, program) == [
        *("disc", "0.02", "ok", "ImageRejectedError"),
        *("north", "1", "PNG"),
        *("disc", "1", "1", "True"),
        *("True", "True", "1", "None"),
    ]
