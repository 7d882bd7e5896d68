"""A private Ray's workers, forked from one process that has imported torch.

Each would otherwise spend seconds on its imports, and hold a copy of all that they make. Ray starts
`launcher.py` in place of a worker, and that asks `server.py` for a fork. `handle.py` is the
caller's side. tests/cluster/test_forking.py notices if a new Ray makes this ineffective.
"""
