"""Whether a cluster will have this machine: it is Ray, it takes the token, the versions agree."""

import os
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError, RayError

from raysim.cluster.runtime.address import HINT
from raysim.cluster.runtime.private_names import authentication, core, usage, utils
from raysim.util.errors import InputError

ANSWER_SECONDS = 8


def admitted_nodes(head: str) -> list[Any]:
    """Ray's records of the cluster's live nodes. A call to a silent head is left hanging."""
    source = _token_source()
    answer: Future[tuple[Any, list[Any]]] = Future()

    def ask() -> None:
        try:
            client = core.GcsClient(address=head)
            nodes = client.get_all_node_info().values()
            alive = [node for node in nodes if node.state == node.ALIVE]
            answer.set_result((usage.get_cluster_metadata(client), alive))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        versions, nodes = answer.result(ANSWER_SECONDS)
    except AuthenticationError:
        raise InputError(_refused(head, source)) from None
    except (TimeoutError, RayError):
        raise InputError(f"address: what answers at {head} is not a Ray head. {HINT}") from None
    check_versions(head, versions)
    return nodes


def check_versions(head: str, theirs: dict[str, Any] | None) -> None:
    if not theirs:
        return  # The head is still starting, and Ray lets that pass too.
    try:
        utils.check_version_info(theirs, "this machine")
    except RuntimeError:
        ray_version, python_version = utils.compute_version_info()
        raise InputError(
            f"The cluster at {head} runs Ray {theirs['ray_version']} on Python "
            f"{theirs['python_version']}, and this machine Ray {ray_version} on Python "
            f"{python_version}. Install the same versions on both."
        ) from None


def _token_source() -> str | None:
    """Where Ray will take the token from. Ray aborts the process on a file that it cannot read."""
    if not authentication.is_token_auth_enabled():
        return None
    if os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return "RAY_AUTH_TOKEN"
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    if not named and os.environ.get("RAY_ENABLE_K8S_TOKEN_AUTH", "").lower() in ("1", "true"):
        return "the pod's service account"
    file = Path(named) if named else Path.home() / ".ray" / "auth_token"
    try:
        if file.read_bytes().strip():
            return str(file)
        problem = "it is empty"
    except OSError as error:
        problem = str(error.strerror)
    if named:
        raise InputError(f"RAY_AUTH_TOKEN_PATH: there is no token in {file} ({problem}).")
    raise InputError(
        "Joining a cluster needs its token. Put it in RAY_AUTH_TOKEN, in a file named by "
        "RAY_AUTH_TOKEN_PATH, or in ~/.ray/auth_token."
    )


def _refused(head: str, source: str | None) -> str:
    if source is None:
        return f"The cluster at {head} needs a token. Unset RAY_AUTH_MODE, which turns tokens off."
    return (
        f"The cluster at {head} refused the token in {source}. Use the one that its head was "
        "started with."
    )
