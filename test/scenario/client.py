"""A small pushidx client for the scenarios: sessions, and strict folds of their events."""

import json
import time
from collections import Counter
from contextlib import contextmanager
from itertools import groupby

import psycopg
import pytest
from psycopg.rows import namedtuple_row
from psycopg.types.json import set_json_loads

ROW_OPS = ("add", "edit", "remove")

NOT_SET_UP = "55000"
NO_SUCH_OBJECT = "42704"
NOT_ALLOWED = "42501"
UNSUPPORTED = "0A000"
LIMIT = "53400"
BAD_ARGUMENT = "22023"
CANCELED = "57014"


class Mismatch(AssertionError):
    """The events broke the contract."""


def require(condition, message, *details):
    if not condition:
        raise Mismatch(message, *details)


def until(condition, timeout=30):
    """Poll until condition() is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition did not hold within {timeout} s")
        time.sleep(0.01)
    return value


@contextmanager
def fails(sqlstate, naming=""):
    with pytest.raises(psycopg.Error) as caught:
        yield
    assert caught.value.sqlstate == sqlstate, caught.value
    assert naming in str(caught.value)


def lsn(text):
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def quote(name):
    return '"' + name.replace('"', '""') + '"'


JSON = json.JSONDecoder(parse_float=lambda text: ("number", text),
                        parse_int=lambda text: ("number", text) if text == "-0" else int(text))


def load_json(data):
    """Keep the spelling of numbers, so that 1.0 differs from 1.00 and -0 from 0."""
    return JSON.decode(data if isinstance(data, str) else data.decode())


class Fold:
    """What a client holds. Every event must fit what came before it."""

    def __init__(self, strict=True):
        self.rows = {}
        self.state = "loading"
        self.strict = strict

    def apply(self, event):
        require(self.state != "end", "event after end", event)
        if event.op in ROW_OPS:
            self.apply_row(event)
        elif event.op == "reset":
            self.rows, self.state = {}, "loading"
        else:
            self.state = event.op

    def apply_row(self, event):
        require(self.state == "ready" or event.cause == "load", "change before ready", event)
        by_key = (event.op, event.cause) == ("remove", "refresh")
        require((event.old is None, event.new is None)
                == (event.op == "add" or by_key, event.op == "remove"), "wrong row versions", event)
        for row in filter(None, (event.old, event.new)):
            require(all(row[name] == value for name, value in event.key.items()), "bad key", event)
        key = tuple(event.key.values())
        held = self.rows.pop(key, None)
        require(not self.strict or (held is not None if by_key else held == event.old),
                "old is not what was held", held, event)
        if event.new is not None:
            self.rows[key] = event.new


class Subscription(Fold):
    """A fold that knows its query, and so can check itself against plain SQL."""

    def __init__(self, session, id, tbl, filter, params, options):
        super().__init__(strict=options.get("initial", True))
        self.session, self.id, self.tbl, self.filter, self.params = session, id, tbl, filter, params
        self.columns, self.bind_on = options.get("columns"), options.get("bind_on")
        self.channel = options.get("channel")
        self.oracle = None      # whose query to compare with, if not the session's oracle's
        self.bound = Counter()
        self.unread, self.events = [], []

    def apply(self, event):
        super().apply(event)
        self.unread.append(event)

    def bind(self, *values):
        self.session.sql("SELECT pushidx.bind(%s, VARIADIC %s::text[])", self.id, texts(values))
        self.bound += Counter(values)

    def unbind(self, *values):
        self.session.sql("SELECT pushidx.unbind(%s, VARIADIC %s::text[])", self.id, texts(values))
        self.bound -= Counter(values)

    def resend(self):
        self.session.call("resend", self.id)

    def unsubscribe(self):
        return self.session.call("unsubscribe", self.id)

    def query(self):
        """The rows that plain SQL returns for this subscription now."""
        oracle = self.oracle or self.session.oracle
        columns = "*"
        if self.columns is not None:
            key = oracle.column("""SELECT attname FROM pg_index JOIN pg_attribute
                ON attrelid = indrelid AND attnum = ANY (indkey)
                WHERE indrelid = %s::regclass AND indisprimary""", self.tbl)
            columns = ", ".join(map(quote, {*key, *self.columns}))
        where = f"({self.filter or 'true'}\n)"
        if self.bind_on:
            where += f" AND {quote(self.bind_on)} IN ({oracle.literals([None, *self.bound])})"
        select = f"SELECT to_json(r) FROM (SELECT {columns} FROM {self.tbl} WHERE {where}) r"
        return [row for row, in oracle.prepared(select, self.params)]

    def news(self):
        """Catch up, check the fold against the query, and describe the events since last time.

        The events themselves are left in self.events.
        """
        self.session.drain(self.channel)
        self.events, self.unread = self.unread, []
        require(self.state != "loading", "no ready", self.events)
        if self.state == "ready" and self.strict:
            assert canonical(self.rows.values()) == canonical(self.query())
        return describe(self.events)


def texts(values):
    return [None if value is None else str(value) for value in values]


def canonical(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def describe(events):
    """Spell events as 'reset truncate, add 1, ready'. A load has no order, so sort its rows."""
    words = []
    for loaded, run in groupby(events, lambda e: e.op in ROW_OPS and e.cause == "load"):
        run = [(e.op, *e.key.values()) if e.op in ROW_OPS
               else (e.op,) if e.op == "ready" else (e.op, e.cause) for e in run]
        words += sorted(run) if loaded else run
    return ", ".join(" ".join(map(str, word)) for word in words)


class Session:
    """One connection. Arguments are sent as untyped literals, as a person would type them."""

    def __init__(self, conn, oracle=None):
        self.conn, self.oracle = conn, oracle or self
        self.pid = conn.info.backend_pid
        self.subscriptions = {}
        self.notices = []
        set_json_loads(load_json, conn)
        conn.add_notice_handler(lambda notice: self.notices.append(" ".join(filter(None, (
            notice.message_primary, notice.message_detail, notice.message_hint)))))

    def sql(self, query, *args):
        cursor = psycopg.ClientCursor(self.conn, row_factory=namedtuple_row)
        cursor.execute(query, args or None)
        return cursor.fetchall() if cursor.rownumber is not None else None

    def column(self, query, *args):
        return [row[0] for row in self.sql(query, *args)]

    def value(self, query, *args):
        value, = self.column(query, *args)
        return value

    def literals(self, values):
        return ", ".join(psycopg.sql.Literal(text).as_string(self.conn) for text in texts(values))

    def prepared(self, query, params):
        """Run a query whose $n parameters are typed by PREPARE."""
        self.sql(f"PREPARE oracle AS {query}")
        try:
            return self.sql("EXECUTE oracle" + (f"({self.literals(params)})" if params else ""))
        finally:
            self.sql("DEALLOCATE oracle")

    def rows_from(self, function, *args, **named):
        slots = ["%s"] * len(args) + [f"{name} => %s" for name in named]
        return self.sql(f"SELECT * FROM pushidx.{function}({', '.join(slots)})",
                        *args, *named.values())

    def call(self, function, *args, **named):
        return self.rows_from(function, *args, **named)[0][0]

    def subscribe(self, tbl, filter=None, params=None, **options):
        named = "".join(f", {name} => %s" for name in options)
        id = self.value(f"SELECT pushidx.subscribe(%s, %s, %s::text[]{named})",
                        tbl, filter, params and texts(params), *options.values())
        self.subscriptions[id] = Subscription(self, id, tbl, filter, params, options)
        return self.subscriptions[id]

    def live(self, *args, **options):
        """Subscribe, and read past the first ready."""
        subscription = self.subscribe(*args, **options)
        assert subscription.news().endswith("ready")
        return subscription

    def peek(self, channel=None, **options):
        """Call receive() and leave the folds alone."""
        return self.rows_from("receive", channel, **options)

    def receive(self, channel=None, **options):
        return self.fold(self.peek(channel, **options))

    def fold(self, events):
        for event in events:
            require(event.subscriptions == sorted(set(event.subscriptions)), "ids unsorted", event)
            for id in event.subscriptions:
                self.subscriptions[id].apply(event)
        return events

    def has_icu(self):
        return self.value("SELECT count(*) > 0 FROM pg_collation WHERE collname = 'und-x-icu'")

    def drain(self, channel=None):
        """Fold all that is due from the commits so far."""
        self.call("sync")
        events = []
        while batch := self.receive(channel):
            events += batch
        return events
