"""A client that costs a few microseconds a call: libpq itself, with parameters encoded up front."""

import ctypes.util
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from ctypes import CDLL, c_char_p, c_int, c_void_p
from typing import Any

SIGNATURES: list[tuple[Any, ...]] = [
    ("PQconnectdb", c_void_p, c_char_p),
    ("PQfinish", None, c_void_p),
    ("PQbackendPID", c_int, c_void_p),
    ("PQerrorMessage", c_char_p, c_void_p),
    ("PQexec", c_void_p, c_void_p, c_char_p),
    ("PQexecPrepared", c_void_p, c_void_p, c_char_p, c_int, c_void_p, c_void_p, c_void_p, c_int),
    ("PQresultErrorMessage", c_char_p, c_void_p),
    ("PQntuples", c_int, c_void_p),
    ("PQgetvalue", c_char_p, c_void_p, c_int, c_int),
    ("PQclear", None, c_void_p),
]

_pq = CDLL(ctypes.util.find_library("pq"))
for _name, _result, *_arguments in SIGNATURES:
    getattr(_pq, _name).restype, getattr(_pq, _name).argtypes = _result, _arguments


class Client:
    def __init__(self, dsn: str, pinned: bool = True) -> None:
        self._conn = _pq.PQconnectdb(dsn.encode())
        self._pinned = pinned

    def close(self) -> None:
        _pq.PQfinish(self._conn)

    def execute(self, statement: str) -> list[bytes]:
        """The first column of the statement's rows, as text."""
        return self._column(_pq.PQexec(self._conn, statement.encode()))

    def repeat(self, prepared: str, values: Sequence[bytes]) -> tuple[float, list[list[bytes]]]:
        """Run a prepared statement on each binary value in turn: the calls/s, and the answers."""
        call, conn, name, binary = _pq.PQexecPrepared, self._conn, prepared.encode(), (c_int * 1)(1)
        encoded = [((c_char_p * 1)(value), (c_int * 1)(len(value))) for value in values]
        with self._on_one_core() if self._pinned else nullcontext():
            start = time.perf_counter()
            results = [call(conn, name, 1, value, length, binary, 0) for value, length in encoded]
            seconds = time.perf_counter() - start
        return len(values) / seconds, [self._column(result) for result in results]

    @contextmanager
    def _on_one_core(self) -> Iterator[None]:
        """Client and backend take turns, and waking an idle core can cost as much as a search."""
        cores, processes = os.sched_getaffinity(0), (0, _pq.PQbackendPID(self._conn))
        for process in processes:
            os.sched_setaffinity(process, {max(cores)})
        yield
        for process in processes:
            os.sched_setaffinity(process, cores)

    def _column(self, result: int | None) -> list[bytes]:
        try:
            error = _pq.PQresultErrorMessage(result) if result else _pq.PQerrorMessage(self._conn)
            if error or not result:
                raise RuntimeError(error.decode())
            return [_pq.PQgetvalue(result, row, 0) for row in range(_pq.PQntuples(result))]
        finally:
            _pq.PQclear(result)
