"""The parts of Ray that have no public form, checked once so that a renamed one is named."""

import importlib
import operator
from typing import Any

import ray

from raysim.util.errors import MachineError

TESTED_RELEASE = "2.61"  # pyproject.toml allows no other.


def _module(name: str, *needed: str) -> Any:
    """One of Ray's modules, which must have these attributes."""
    try:
        module = importlib.import_module(f"ray.{name}")
        operator.attrgetter(*needed)(module)
    except (ImportError, AttributeError) as error:
        raise MachineError(
            f"raysim needs a part of Ray that version {ray.__version__} lacks ({error}). It is "
            f'tested with Ray {TESTED_RELEASE}: run pip install "ray=={TESTED_RELEASE}.*".'
        ) from None
    return module


authentication = _module("_private.authentication.authentication_utils", "is_token_auth_enabled")
constants = _module("_private.ray_constants", "ENABLE_RAY_CLUSTER")
core = _module(
    "_raylet",
    "AuthenticationTokenLoader",
    "DASHBOARD_AGENT_LISTEN_PORT_NAME",
    "GcsClient",
    "METRICS_AGENT_PORT_NAME",
    "METRICS_EXPORT_PORT_NAME",
    "RUNTIME_ENV_AGENT_PORT_NAME",
    "get_port_filename",
    "persist_port",
)
nodes = _module("_private.node", "Node.start_api_server")
parameters = _module("_private.parameter", "RayParams")
services = _module(
    "_private.services",
    "ConsolePopen",
    "find_node_ids",
    "get_node",
    "get_node_ip_address",
    "resolve_ip_for_localhost",
    "start_ray_process",
)
state = _module("_private.state", "available_resources_per_node")
usage = _module("_common.usage.usage_lib", "get_cluster_metadata")
utils = _module(
    "_private.utils", "check_version_info", "compute_version_info", "get_dashboard_dependency_error"
)
