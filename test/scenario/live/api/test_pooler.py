"""Through PgBouncer in transaction mode, where each transaction may get another backend."""

import os
import select
import shutil
import socket
import subprocess
from contextlib import ExitStack

import psycopg
import pytest

from client import NO_SUCH_OBJECT, Session, describe, fails, until
from outages import ROWS, adds, insert, live, subscribe

pytestmark = [pytest.mark.usefixtures("orders"),
              pytest.mark.parametrize("durable", [False, True], ids=["named", "durable"])]

PORT = 6432     # only names the socket
BACKENDS = 3


@pytest.fixture(params=["", "DISCARD ALL"], ids=["no reset query", "discard all"])
def pooled(db, request):
    """Opens sessions through a pooler that listens only in the cluster's own directory."""
    directory = db.server.directory
    config = directory / "pgbouncer.ini"
    config.write_text(f"""
        [databases]
        {db.name} = host={directory} port={db.conn.info.port} user=postgres
        [pgbouncer]
        unix_socket_dir = {directory}
        listen_port = {PORT}
        auth_type = any
        pool_mode = transaction
        default_pool_size = {BACKENDS}
        server_round_robin = 1
        server_reset_query = {request.param}
        server_reset_query_always = 1
        """.replace("\n        ", "\n"))
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    owner = directory.stat()

    def connect():
        db.sessions.append(Session(psycopg.connect(
            host=str(directory), port=PORT, dbname=db.name, user="postgres", autocommit=True,
            prepare_threshold=None), db.oracle))
        return db.sessions[-1]

    def listens():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(directory / f".s.PGSQL.{PORT}")) == 0

    with subprocess.Popen([program, "-q", config], user=owner.st_uid, group=owner.st_gid) as pooler:
        try:
            until(listens)
            with ExitStack() as open_transactions:
                for _ in range(BACKENDS):
                    open_transactions.enter_context(connect().conn.transaction())
            yield connect
        finally:
            pooler.terminate()


def test_a_channel_is_used_from_whichever_backend(db, pooled, durable):
    client = pooled()
    assert len({client.value("SELECT pg_backend_pid()") for _ in range(20)}) > 1
    client.call("create_channel", "c", durable=durable)
    every, bound = subscribe(client), subscribe(client, bind_on="tenant")
    client.call("sync")
    while client.receive("c", max_events=1):
        pass
    assert (every.news(), bound.news()) == (ROWS, "ready")
    bound.bind(2)
    assert bound.news() == "add 3, ready"
    insert(pooled(), 4, tenant=2)
    assert (every.news(), bound.news()) == ("add 4", "add 4")
    assert every.unsubscribe() and db.subscribed() == [bound.id]


def test_a_lost_reply_is_asked_for_again(db, pooled, durable):
    client = pooled()
    client.call("create_channel", "c", durable=durable)
    sub = live(client)
    seen = sub.events[-1].seq
    insert(db, 10, 6)
    db.call("sync")
    for _ in range(3):
        lost = pooled().conn
        lost.pgconn.send_query(f"SELECT * FROM pushidx.receive('c', 2, after => {seen})".encode())
        assert select.select([lost.fileno()], [], [], 30)[0]
        lost.close()
        seen = client.receive("c", max_events=2, timeout="30s", after=seen)[-1].seq
    assert client.peek("c", after=seen) == [] and describe(sub.unread) == adds(10, 6)


def test_an_abandoned_channel_expires_though_its_backends_live_on(db, pooled, durable):
    client = pooled()
    with client.conn.transaction():
        client.call("create_channel", "c", durable=durable, idle_timeout="300ms")
        subscribe(client)
    client.conn.close()
    until(lambda: not db.sql("SELECT FROM pushidx.channels WHERE name = 'c'")
          and not db.subscribed())
    with fails(NO_SUCH_OBJECT):
        pooled().peek("c")
