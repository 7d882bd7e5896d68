"""Finding the people whom two sites both know, without sending an identifier."""

import hmac
import importlib
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from raysim.util.arrays import Ints
from raysim.util.errors import InputError, how_to_install
from raysim.vertical.messages import Blinded, Hashes, Reblinded


def check_available(matching: str) -> None:
    if matching == "psi":
        _psi()


def _psi() -> Any:
    try:
        return importlib.import_module("private_set_intersection.python")
    except ImportError:
        raise InputError(
            f'matching: "psi" needs openmined.psi. {how_to_install("psi")}, or set '
            'matching = "hashes", which reveals more.'
        ) from None


class Intersection:
    """The asking half of a private set intersection. Its key never leaves it."""

    def __init__(self, identifiers: list[str]) -> None:
        self._client = _psi().client.CreateWithNewKey(True)
        self.request = Blinded(self._client.CreateRequest(identifiers).SerializeToString())

    def rows(self, reply: Reblinded) -> Ints:
        setup = _psi().ServerSetup.FromString(reply.setup)
        response = _psi().Response.FromString(reply.response)
        return np.array(self._client.GetIntersection(setup, response), np.int64)


def reblinded(identifiers: list[str], blinded: Blinded) -> Reblinded:
    psi = _psi()
    server, request = psi.server.CreateWithNewKey(True), psi.Request.FromString(blinded.request)
    # The raw set is larger than a filter, and has no false matches.
    asked = len(request.encrypted_elements)
    setup = server.CreateSetupMessage(0.0, asked, identifiers, psi.DataStructure.RAW)
    return Reblinded(server.ProcessRequest(request).SerializeToString(), setup.SerializeToString())


def hashed(identifiers: Sequence[str], rows: Ints) -> tuple[Hashes, Ints]:
    """Some rows' identifiers under a new salt, and the row behind each digest."""
    salt = secrets.token_bytes(32)
    pairs = sorted((_digest(salt, identifiers[row]), row) for row in rows.tolist())
    digests = [digest for digest, _ in pairs]
    return Hashes(salt, digests), np.array([row for _, row in pairs], np.int64)


def recognised(identifiers: Sequence[str], hashes: Hashes) -> tuple[Ints, Ints]:
    """The places of the digests that stand for one of these identifiers, and its row."""
    own = {_digest(hashes.salt, identifier): row for row, identifier in enumerate(identifiers)}
    rows = np.array([own.get(digest, -1) for digest in hashes.digests], np.int64)
    return np.flatnonzero(rows >= 0), rows[rows >= 0]


def _digest(salt: bytes, identifier: str) -> bytes:
    return hmac.digest(salt, identifier.encode(), "sha256")
