"""A DNS server that gives one IPv4 address for a changing set of names."""

import socket
import struct
from collections.abc import Callable

HEADER_SIZE = 12
TYPE_A, CLASS_INTERNET = 1, 1
FOUND, NO_SUCH_NAME = 0x8580, 0x8583
POINTER_TO_QUESTION = 0xC000 | HEADER_SIZE
TTL_SECONDS = 60


def answer(query: bytes, known: set[str], address: str) -> bytes:
    labels, end = [], HEADER_SIZE
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode().lower())
        end += 1 + length
    (record_type,) = struct.unpack_from("!H", query, end + 1)
    exists = ".".join(labels) in known

    record = b""
    if exists and record_type == TYPE_A:
        record = struct.pack("!HHHIH", POINTER_TO_QUESTION, TYPE_A, CLASS_INTERNET, TTL_SECONDS, 4)
        record += socket.inet_aton(address)
    header = struct.pack("!HHHHH", FOUND if exists else NO_SUCH_NAME, 1, bool(record), 0, 0)
    return query[:2] + header + query[HEADER_SIZE : end + 5] + record


def serve(known: Callable[[], set[str]], address: str) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        while True:
            query, client = server.recvfrom(4096)
            server.sendto(answer(query, known(), address), client)
