"""clusters/kuberay.yaml, against Kubernetes' schemas and the rules of the RayCluster CRD."""

from typing import Annotated, Literal

import kubernetes_validate
import pytest
import ray
import yaml
from pydantic import AfterValidator, BaseModel, ValidationError

from raysim.job.schema.cluster import load_resources
from tests.cluster.test_files import CLUSTERS, ray_start_options

FILE = (CLUSTERS / "kuberay.yaml").read_text()


def as_kubernetes_would(resource):
    kubernetes_validate.validate(resource, "1.37", strict=True)


def as_a_pod(template):
    """The CRD embeds Kubernetes' own schema of a pod."""
    try:
        as_kubernetes_would({"apiVersion": "v1", "kind": "Pod", **template})
    except kubernetes_validate.ValidationError as error:
        raise ValueError(error.message) from None


# The CRD of ray.io/v1 is a megabyte and is in no package. These classes have its types and its
# required fields, for the fields that the file uses. Check any other against the CRD, and add it.
class Strict(BaseModel, strict=True, extra="forbid"):
    pass


class Group(Strict):
    template: Annotated[dict, AfterValidator(as_a_pod)]
    rayStartParams: dict[str, str] = {}
    labels: dict[str, str] = {}


class Workers(Group):
    groupName: str
    minReplicas: int
    maxReplicas: int
    replicas: int = 0


class Auth(Strict):
    mode: Literal["disabled", "token"]


class Spec(Strict):
    headGroupSpec: Group
    workerGroupSpecs: list[Workers] = []
    rayVersion: str = ""
    authOptions: Auth | None = None


class RayCluster(Strict):
    apiVersion: Literal["ray.io/v1"]
    kind: Literal["RayCluster"]
    metadata: dict
    spec: Spec


def test_the_file_is_valid():
    claim, cluster = yaml.safe_load_all(FILE)
    as_kubernetes_would(claim)
    names = [group.groupName for group in RayCluster(**cluster).spec.workerGroupSpecs]
    assert len({*names}) == len(names) == 2


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('num-cpus: "0"', "num-cpus: 0", "num-cpus"),
        ("      maxReplicas: 1\n", "", "maxReplicas"),
        ("authOptions", "auth", "spec.auth"),
        ("mountPath", "path", "(?i)path"),
        ("fsGroup", "fsgroup", "fsgroup"),
    ],
)
def test_a_mistake_in_the_file_would_be_found(right, wrong, said):
    _, cluster = yaml.safe_load_all(FILE.replace(right, wrong))
    with pytest.raises(ValidationError, match=said):
        RayCluster(**cluster)


def test_the_file_has_a_token_and_this_rays_options():
    claim, cluster = yaml.safe_load_all(FILE)
    spec = cluster["spec"]
    assert (spec["rayVersion"], spec["authOptions"]) == (ray.__version__, {"mode": "token"})
    head = spec["headGroupSpec"]
    # KubeRay passes "true" as a bare flag.
    words = [
        f"--{key}={value}".removesuffix("=true") for key, value in head["rayStartParams"].items()
    ]
    assert ray_start_options(words)["num_cpus"] == 0
    (volume,) = head["template"]["spec"]["volumes"]
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    pins = load_resources(CLUSTERS / "existing.toml", None).pin
    assert pins["rural"] in [group["labels"] for group in spec["workerGroupSpecs"]]
