"""Importing this loads all that a report needs, for a process from which workers are forked."""

import importlib

from raysim.report.plots.loading import load_matplotlib

load_matplotlib()
importlib.import_module("raysim.report.page")
