"""A private Ray that starts in the background, and forks its workers from one process.

Each worker would otherwise spend seconds importing torch, and hold a copy of all that this makes.
The caller (`handle.py`) starts the fork server (`server.py`), whose first fork starts Ray
(`head.py`). In place of each worker Ray starts `launcher.py`, which asks the server for a fork.

This rests on how one release of Ray starts its processes, so any other starts in its own way.
tests/cluster/test_forking.py fails on another release, until `handle.py` names that as tried.
"""
