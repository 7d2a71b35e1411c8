"""A client's side of live SELECT: strict folds of queries' events, and their plain SQL answers."""

import re

from client import ROW_OPS, Fold, canonical, describe, require, texts


class QueryFold(Fold):
    """What the client of a query holds. Every event must fit, and must change something."""

    def __init__(self):
        super().__init__()
        self.ranks = {}
        self.lags = False       # was its last ready one with the cause "paced"?

    def apply(self, event):
        super().apply(event)
        if event.op == "ready":
            self.lags = event.cause == "paced"

    def apply_row(self, event):
        require(event.cause == ("refresh" if self.state == "ready" else "load"), "bad cause", event)
        require((event.old, event.tbl, event.xid) == (None, None, None), "stray fields", event)
        require((event.new is None) == (event.op == "remove"), "wrong row versions", event)
        key = repr(event.key)
        require((key in self.rows) == (event.op != "add"), "not what was held", event)
        held = self.rows.pop(key, None), self.ranks.pop(key, None)
        if event.new is not None:
            require(held != (event.new, event.rank), "an edit that changes nothing", event)
            self.rows[key], self.ranks[key] = event.new, event.rank

    def listed(self, ordered):
        """The rows, which have distinct ranks if the query has an order, and otherwise none."""
        ranks = [self.ranks[key] for key in self.rows]
        if not ordered:
            require(set(ranks) <= {None}, "ranks without an order", ranks)
            return list(self.rows.values())
        require(None not in ranks and len(set(ranks)) == len(ranks), "ranks give no order", ranks)
        return [self.rows[key] for key in sorted(self.rows, key=self.ranks.get)]


def is_ordered(text):
    """Has a query an ORDER BY outside all parentheses?"""
    while (shorter := re.sub(r"\([^()]*\)", "", text)) != text:
        text = shorter
    return "ORDER BY" in text


class LiveQuery(QueryFold):
    """A subscription that checks itself against plain SQL. Any ORDER BY must leave no ties."""

    def __init__(self, session, text, params=None, **options):
        super().__init__()
        self.session, self.text, self.params = session, text, params
        self.channel, self.oracle = options.get("channel"), session.oracle
        self.unread, self.events = [], []
        named = "".join(f", {name} => %s" for name in options)
        self.id = session.value(f"SELECT pushidx.subscribe_query(%s, %s::text[]{named})",
                                text, params and texts(params), *options.values())
        session.subscriptions[self.id] = self

    def apply(self, event):
        super().apply(event)
        self.unread.append(event)

    def alter(self, params=None, **options):
        named = "".join(f", {name} => %s" for name in options)
        self.session.sql(f"SELECT pushidx.alter_subscription(%s, %s::text[]{named})",
                         self.id, params and texts(params), *options.values())
        self.params = params or self.params

    def check(self):
        answer = [row for row, in self.oracle.prepared(
            f"SELECT to_json(r) FROM ({self.text}) r", self.params)]
        if is_ordered(self.text):
            assert self.listed(True) == answer
        else:
            assert canonical(self.rows.values()) == canonical(answer)

    def news(self):
        """Catch up, check the fold against the query, and describe the events since last time.

        The events themselves are left in self.events.
        """
        self.session.drain(self.channel)
        while self.state == "loading":
            require(self.session.receive(self.channel, timeout="30s"), "no ready", self.unread)
        self.events, self.unread = self.unread, []
        if self.state == "ready":
            self.check()
        return describe(self.events)

    def await_event(self, wanted):
        """Read until an event since the last news is as wanted, and return that event."""
        while not (found := list(filter(wanted, self.unread))):
            require(self.session.receive(self.channel, timeout="30s"), "no event", self.unread)
        return found[0]

    def ending(self):
        """The end event, which must come with no row before it since last time."""
        end = self.await_event(lambda event: event.op == "end")
        assert not [event for event in self.unread if event.op in ROW_OPS]
        return end

    def view(self):
        """Its row of pushidx.subscriptions."""
        return self.session.sql("SELECT * FROM pushidx.subscriptions WHERE id = %s", self.id)[0]


def live(session, text, params=None, **options):
    """Subscribe, and read past the first ready."""
    query = LiveQuery(session, text, params, **options)
    assert query.news().endswith("ready"), query.events
    return query
