"""The demo's rule: a new row, and the match that a subscriber is pushed for it."""

from collections.abc import Callable

from cluster import Connection

Show = Callable[[str, Connection, str], object]

MATCH = "pushidx.overlap(src.skills, dst.skills, 0.5) AND pushidx.near(src.home, dst.place, 30)"
DISTANCE = "pushidx.distance_km(src.home, dst.place)"


def follow_a_rule(writer: Connection, client: Connection, show: Show,
                  show_events: Callable[[Connection], None]) -> bool:
    """`show` prints a statement and runs it.  True if the rule's table equals the join."""
    writer.execute("""
        CREATE TABLE people (name text PRIMARY KEY, skills text[], home point);
        CREATE TABLE jobs (title text PRIMARY KEY, skills text[], place point);
        CREATE INDEX ON people USING gin (skills);
        CREATE INDEX ON jobs USING gin (skills);
        INSERT INTO people VALUES ('Ada', '{c,sql}', '(-0.1,51.5)'), ('Bo', '{go}', '(13.4,52.5)');
        INSERT INTO jobs VALUES ('DBA', '{sql}', '(-0.3,51.6)'), ('SRE', '{go}', '(13.3,52.5)');
        SELECT pushidx.watch('people'), pushidx.watch('jobs')""")
    print("-- A table of each person's nearest suitable job, which the database keeps current.")
    show("writer", writer, "SELECT pushidx.create_rule('job_fit', src => 'people', dst => 'jobs',\n"
                           f"predicate => '{MATCH}',\ndistance => 'round({DISTANCE})', top_k => 1)")
    show("writer", writer, "SELECT pushidx.sync()")
    show("writer", writer, "SELECT pushidx.watch('job_fit')")
    show("client", client, "SELECT pushidx.subscribe('job_fit', 'src_name = $1', ARRAY['Ada'])")
    show_events(client)

    print("\n-- A nearer job is posted, and takes the place of the first.")
    show("writer", writer, "INSERT INTO jobs VALUES ('Kernel hacker', '{c}', '(-0.12,51.52)')")
    show_events(client)

    joined = writer.execute(f"""SELECT DISTINCT ON (name) name, title, round({DISTANCE})
        FROM people src JOIN jobs dst ON {MATCH} ORDER BY 1, 3, 2""").fetchall()
    equal = writer.execute("TABLE job_fit ORDER BY 1").fetchall() == joined
    print(f"\njob_fit {'equals' if equal else 'DIFFERS FROM'} the join run afresh.")
    return equal
