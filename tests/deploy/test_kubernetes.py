import subprocess

import kubernetes_validate
import pytest
import yaml

from demur.service.server import DRAIN_MARGIN_SECONDS
from support import ROOT, require_program


@pytest.fixture(scope="module")
def built():
    text = subprocess.check_output([require_program("kustomize"), "build", ROOT / "deploy/kubernetes"])
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text)}


def test_the_manifests_fit_the_schema(built):
    assert set(built) == {"ConfigMap", "Deployment", "Service"}
    for resource in built.values():
        kubernetes_validate.validate(resource, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(built["Service"] | {"spec": {"port": 1}}, "1.34", strict=True)


def test_the_probes_answer_and_the_drain_fits_the_grace_period(built, server):
    pod = built["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert server.http.get(container[probe]["httpGet"]["path"]).status_code == 200
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    timeout = int(built["ConfigMap"]["data"]["DEMUR_REQUEST_TIMEOUT_SECONDS"])
    assert pause + timeout + DRAIN_MARGIN_SECONDS < pod["terminationGracePeriodSeconds"]
