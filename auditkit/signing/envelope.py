"""The digest that extends a signature to its own envelope.

A PDF signature covers the whole file except the hole in which it sits. The hole holds a CMS
envelope, and most of that (versions, algorithm names, certificates) is signed by nobody. Those
parts are known before signing, so their digest goes into the signed statement.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from asn1crypto import parser

_Shape: TypeAlias = "Mapping[int, _Shape] | None"
"""Which children of a DER node need a closer look, by position. None marks a signed part."""


def _signed_data(content: _Shape, signer: _Shape) -> _Shape:
    """ContentInfo, [0], SignedData: its content, and the first of its signers (RFC 5652)."""
    return {1: {0: {2: content, -1: {0: signer}}}}


_SIGNED_ATTRIBUTES, _SIGNATURE, _UNSIGNED_ATTRIBUTES = 3, 5, 6
_SIGNER = {_SIGNED_ATTRIBUTES: None, _SIGNATURE: None}
_TIMESTAMP = _signed_data({1: {0: None}}, _SIGNER)
_ENVELOPE = _signed_data({}, {**_SIGNER, _UNSIGNED_ATTRIBUTES: {0: {1: {0: _TIMESTAMP}}}})


def envelope_digest(der: bytes, is_timestamp: bool = False) -> str:
    """The SHA-256 of a CMS signature, less what its signer or its timestamp authority signs."""
    return hashlib.sha256(
        _unsigned_parts(der, _TIMESTAMP if is_timestamp else _ENVELOPE)
    ).hexdigest()


def _unsigned_parts(der: bytes, shape: _Shape) -> bytes:
    class_, method, tag, _, contents, _ = parser.parse(der, strict=True)
    if parser.emit(class_, method, tag, contents) != der:
        raise ValueError("the signature is not in DER")
    kept = []
    if shape is not None:
        kept = list(_children(contents))
        for position, inner in shape.items():
            if position < len(kept):
                kept[position] = _unsigned_parts(kept[position], inner)
    return bytes(parser.emit(class_, method, tag, b"".join(kept)))


def _children(contents: bytes) -> Iterator[bytes]:
    while contents:
        length = parser.peek(contents)
        yield contents[:length]
        contents = contents[length:]
