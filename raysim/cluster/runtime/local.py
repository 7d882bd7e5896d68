"""A private Ray on this machine: on loopback, silent, and gone without trace afterwards.

Ray has no public switch for some of its defaults, so private names are patched while it starts.
tests/cluster/test_isolation.py notices if a new Ray makes that ineffective.
"""

import contextlib
import functools
import logging
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
from ray.job_config import JobConfig

from raysim.cluster.forking.handle import FOR_TRAINING, can_fork, forking_ray
from raysim.cluster.runtime.nodes import kept_to
from raysim.cluster.runtime.private_names import constants, core, nodes, services, utils
from raysim.cluster.runtime.processes import end, scratch_folder, signals_deferred, with_descendants
from raysim.util.errors import RunError

SUBMITTED_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Set by `ray job submit`; ray.init obeys it.
_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def local_ray(cpus: int, gpus: int | None = None) -> Iterator[None]:
    """Run a Ray with this many CPUs. `gpus=None` leaves Ray to find them."""
    with PrivateRay(cpus, gpus) as private:
        private.begin()
        private.connect()
        yield


class PrivateRay(contextlib.ExitStack):
    """Call `begin` early and `connect` when Ray is needed. Ray ends when this is closed."""

    def __init__(self, cpus: int, gpus: int | None, cores: int | None = None) -> None:
        """Under Linux, Ray's processes keep to this many `cores`."""
        super().__init__()
        self._cpus, self._gpus, self._cores = cpus, gpus, cores
        self._address: Callable[[], str] | None = None
        self._variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Given no token, Ray would write one into the user's home.
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }

    def begin(self, modules: Sequence[str] = FOR_TRAINING) -> None:
        """Where it can, Ray now starts in the background, and its workers import `modules`."""
        with signals_deferred():
            self._scratch = scratch_folder()
            self.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        if can_fork():
            variables = os.environ | _NO_STATISTICS | self._variables
            variables.pop(SUBMITTED_JOB, None)
            with kept_to(self._cores):
                starting = forking_ray(self._cpus, self._gpus, modules, self._scratch, variables)
                self._address = self.enter_context(starting)

    def connect(self) -> None:
        address = self._address and self._address()
        with (
            signals_deferred(),
            # Otherwise Ray listens on the LAN address. It read the variable when it was imported.
            mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False),
        ):
            self.enter_context(ray_environment({**self._variables, SUBMITTED_JOB: None}))
            started: set[psutil.Process] = set()
            self.callback(_stop, started)
            try:
                if address:
                    connect(address, _temp_dir=self._scratch)
                else:
                    self._start_here(started)
            except Exception as error:
                raise RunError(f"Ray did not start: {error}") from error

    def _start_here(self, started: set[psutil.Process]) -> None:
        # Apart, Ray outlives a signal to our process group, so the run can still be saved. Linux
        # ends it if we are killed; elsewhere Ray relies on the group for that.
        apart = functools.partial(subprocess.Popen, start_new_session=True)
        before = set(psutil.Process().children(recursive=True))
        with (
            kept_to(self._cores),
            # Even with no dashboard, this server asks cloud metadata addresses where it is running.
            mock.patch.object(nodes.Node, "start_api_server"),
            bare_agent(),
            mock.patch.object(services, "ConsolePopen", apart)
            if sys.platform == "linux"
            else contextlib.nullcontext(),
        ):
            try:
                sizes = {"num_cpus": self._cpus, "num_gpus": self._gpus}
                connect("local", include_dashboard=False, _temp_dir=self._scratch, **sizes)
            finally:
                started |= set(psutil.Process().children(recursive=True)) - before


class _CallersImports(JobConfig):
    """Keeps the current folder off actors' paths, where a user's statistics.py breaks them."""

    def _serialize(self) -> Any:
        importable = {Path(folder).resolve() for folder in sys.path}
        paths: list[str] = self._py_driver_sys_path
        paths[:] = [path for path in paths if Path(path).resolve() in importable]
        return super()._serialize()


def connect(address: str, **options: Any) -> None:
    """`ray.init`, with no output of Ray's own."""
    ray.init(
        address=address,
        logging_level=logging.ERROR,
        log_to_driver=False,
        job_config=_CallersImports(),
        **options,
    )


def bare_agent() -> contextlib.AbstractContextManager[object]:
    """Start a node as if ray[default] were not installed.

    With it, the node's agent loads the dashboard's modules and opens three ports for them.
    """
    return mock.patch.object(utils, "get_dashboard_dependency_error", ImportError)


def _stop(started: set[psutil.Process]) -> None:
    """Shut Ray down, then end whatever it left: its agents can linger for a minute."""
    with signals_deferred():
        family = with_descendants(started)
        try:
            ray.shutdown()
        finally:
            end(family)


@contextlib.contextmanager
def ray_environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for one Ray, or unset those that are None, and put the process back after."""
    settings = {**_NO_STATISTICS, **settings}
    before = {name: os.environ.get(name) for name in settings}
    hook = sys.excepthook  # Ray replaces it for good.
    _set_variables(settings)
    try:
        yield
    finally:
        _set_variables(before)
        sys.excepthook = hook


def _set_variables(settings: Mapping[str, str | None]) -> None:
    for name, value in settings.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    core.AuthenticationTokenLoader.instance().reset_cache()  # It holds the previous Ray's token.
