"""Ordinary migration steps, and what each brings to four subscribers.

The steps of a list run in order.  Each has the tool that writes it, its words in
docs/schema-changes.md, a letter from OUTCOMES for each of the SUBSCRIBERS, and its transactions.
"""

from collections import namedtuple

OUTCOMES = {".": "", "c": "checked", "d": "differences", "r": "**reset**", "e": "**end**"}
SUBSCRIBERS = ("whole rows", "some columns", "no policy", "query")

Step = namedtuple("Step", "tool words outcomes transactions")


def step(tool, words, outcomes, *transactions):
    return Step(tool, words, outcomes, transactions)


def schema(messages):
    return f"""
        CREATE SCHEMA auth; GRANT USAGE ON SCHEMA auth TO PUBLIC;
        CREATE FUNCTION auth.uid() RETURNS int STABLE LANGUAGE sql
            AS $$ SELECT nullif(current_setting('app.uid', true), '')::int $$;
        CREATE TYPE kind AS ENUM ('text', 'image');
        CREATE TABLE rooms (id int PRIMARY KEY, name varchar(50));
        CREATE TABLE members (room int, who int, since date, PRIMARY KEY (who, room));
        CREATE TABLE messages (id int PRIMARY KEY, room int, body varchar(200),
                               kind kind DEFAULT 'text', note varchar(20) DEFAULT '1',
                               price numeric(6, 2) DEFAULT 1.25, score int DEFAULT 0) {messages};
        INSERT INTO rooms VALUES (1, 'hers'), (2, 'his'), (3, 'open');
        INSERT INTO members VALUES (1, 1), (2, 2);
        INSERT INTO messages SELECT n, n % 3 + 1, 'hello' FROM generate_series(1, 6) n;
        GRANT SELECT ON rooms, members, messages TO alice;
        ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
        CREATE POLICY readers ON messages FOR SELECT
            USING (room IN (SELECT room FROM members WHERE who = auth.uid()));
        SELECT pushidx.watch('rooms'), pushidx.watch('members'), pushidx.watch('messages')"""


PLAIN = schema("")
PARTITIONED = schema("""PARTITION BY RANGE (id);
    CREATE TABLE part0 PARTITION OF messages FOR VALUES FROM (0) TO (1000)""")

UID = """CREATE OR REPLACE FUNCTION auth.uid() RETURNS int STABLE LANGUAGE sql
            AS $$ SELECT nullif(current_setting('app.uid', true), '')::int{} $$"""

STEPS = [
    # Other objects.
    step("Rails", "`create_table :tags`, with a foreign key", "....",
         """CREATE TABLE tags (id bigserial PRIMARY KEY, message_id int REFERENCES messages,
                               created_at timestamp(6) NOT NULL)"""),
    step("Rails", "`drop_table :tags`", "....", "DROP TABLE tags"),
    step("Rails", '`enable_extension "pg_trgm"`', "....", "CREATE EXTENSION IF NOT EXISTS pg_trgm"),
    step("Django", "`CITextExtension()`, `HStoreExtension()`, `UnaccentExtension()`", "....",
         "CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION unaccent"),
    step("Prisma", "a new `enum`", "....", """CREATE TYPE "Plan" AS ENUM ('FREE', 'PRO')"""),
    step("Supabase", "`create function`", "....",
         """CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN NEW.room := NEW.room; RETURN NEW; END'"""),
    step("Supabase", "`create trigger`", "....",
         "CREATE TRIGGER touch BEFORE UPDATE ON messages FOR EACH ROW EXECUTE FUNCTION touch()"),
    step("Supabase", "`create schema`, with its own `members` and `uid()`", "....",
         """CREATE SCHEMA tenant; CREATE TABLE tenant.members (LIKE members);
            CREATE FUNCTION tenant.uid() RETURNS int RETURN 2"""),
    step("Supabase", "`create view`", "....", "CREATE VIEW recent AS SELECT id FROM messages"),
    step("Rails", "`change_table_comment`, `change_column_comment`", "....",
         "COMMENT ON TABLE messages IS 'said'; COMMENT ON COLUMN messages.body IS 'words'"),

    # Indexes and constraints.
    step("Rails", "`add_index :messages, :room`", "....",
         "CREATE INDEX index_messages_on_room ON messages (room)"),
    step("Rails", "`add_index unique: true, algorithm: :concurrently`", "....",
         "CREATE UNIQUE INDEX CONCURRENTLY ON members (room, who)",
         "CREATE UNIQUE INDEX CONCURRENTLY ON messages (room, id)"),
    step("Rails", "`rename_index`", "....", "ALTER INDEX index_messages_on_room RENAME TO by_room"),
    step("Django", "`RemoveIndexConcurrently`", "....", "DROP INDEX CONCURRENTLY by_room"),
    step("SQL", "`REINDEX TABLE CONCURRENTLY`", "....",
         "REINDEX TABLE CONCURRENTLY messages", "REINDEX TABLE CONCURRENTLY members"),
    step("Prisma", "the primary key dropped and added again", "....",
         """ALTER TABLE messages DROP CONSTRAINT messages_pkey,
                                 ADD CONSTRAINT messages_pkey PRIMARY KEY (id)"""),
    step("Rails", "`add_foreign_key validate: false`, `validate_foreign_key`", "....",
         "ALTER TABLE messages ADD CONSTRAINT fk FOREIGN KEY (room) REFERENCES rooms NOT VALID",
         "ALTER TABLE messages VALIDATE CONSTRAINT fk"),
    step("Django", "`AddConstraint(CheckConstraint)`", "....",
         "ALTER TABLE messages ADD CONSTRAINT positive CHECK (id > 0)"),
    step("Django", "`RemoveConstraint`", "....",
         "ALTER TABLE messages DROP CONSTRAINT positive, DROP CONSTRAINT fk"),
    step("Rails", "`change_column_default`", "....",
         "ALTER TABLE messages ALTER body SET DEFAULT ''"),
    step("Rails", "`change_column_null :messages, :body, false`", "....",
         "UPDATE messages SET body = '' WHERE body IS NULL; "
         "ALTER TABLE messages ALTER body SET NOT NULL"),
    step("Django", "`AlterField(null=True)` of `body`", "...c",
         "ALTER TABLE messages ALTER body DROP NOT NULL"),

    # Columns.
    step("Rails", "`add_column :messages, :pinned, default: false`", "r...",
         "ALTER TABLE messages ADD pinned boolean DEFAULT false NOT NULL"),
    step("Django", "`AddField(default=0)`", "r...",
         """ALTER TABLE messages ADD views integer DEFAULT 0 NOT NULL;
            ALTER TABLE messages ALTER views DROP DEFAULT;
            ALTER TABLE messages ALTER views DROP NOT NULL"""),
    step("Supabase", "`add column ... default gen_random_uuid()`, which rewrites the table", "r...",
         "ALTER TABLE messages ADD token uuid NOT NULL DEFAULT gen_random_uuid()"),
    step("Supabase", "`add column ... generated always as (...) stored`", "r...",
         "ALTER TABLE messages ADD twice int GENERATED ALWAYS AS (id * 2) STORED"),
    step("Rails", "`remove_column`, of three that no subscriber names", "r...",
         "ALTER TABLE messages DROP views, DROP token, DROP twice"),
    step("Prisma", "a new `autoincrement()` field in `members`, which is rewritten", "....",
         "ALTER TABLE members ADD seat serial NOT NULL"),
    step("Django", "`RemoveField` in `members`", "....",
         "ALTER TABLE members DROP COLUMN since CASCADE"),
    step("Django", "`AlterField(max_length=500)` of `body`", "....",
         "ALTER TABLE messages ALTER body TYPE varchar(500) USING body::varchar(500)"),
    step("Rails", "`change_column :messages, :body, :text`", "...c",
         "ALTER TABLE messages ALTER body TYPE text"),
    step("Prisma", "`@db.Decimal(10, 2)` for `(6, 2)`", "....",
         "ALTER TABLE messages ALTER price SET DATA TYPE decimal(10, 2)"),
    step("Prisma", "`@db.Decimal(10, 1)`, which rounds", "r...",
         "ALTER TABLE messages ALTER price SET DATA TYPE decimal(10, 1)"),
    step("Rails", "`change_column :messages, :score, :bigint`", "r...",
         "ALTER TABLE messages ALTER score TYPE bigint"),
    step("Django", "`AlterField(max_length=100)` of `body`, which rewrites it", "rrrc",
         "ALTER TABLE messages ALTER body TYPE varchar(100) USING body::varchar(100)"),
    step("Django", "`AlterField(BigAutoField)` of `id`", "rrrc",
         "DROP VIEW recent; ALTER TABLE messages ALTER id TYPE bigint USING id::bigint"),
    step("Rails", "`rename_column`, of one that no subscriber names", "r...",
         "ALTER TABLE messages RENAME note TO remark"),
    step("Rails", "`rename_column :messages, :body, :content`", "rrrc",
         "ALTER TABLE messages RENAME body TO content"),
    step("Django", "`RenameField`, back to `body`", "rrrc",
         "ALTER TABLE messages RENAME content TO body"),
    step("Django", "`AddField`, and a `RunSQL` that fills it, in one transaction", "r...",
         "ALTER TABLE messages ADD size int; UPDATE messages SET size = length(body)"),
    step("Rails", "`update_all` in a data migration", "dddd",
         "UPDATE messages SET body = 'changed' WHERE id = 3"),

    # Enums.
    step("Rails", "`add_enum_value`", "....", "ALTER TYPE kind ADD VALUE 'poll' BEFORE 'image'"),
    step("Rails", "`rename_enum`", "....", "ALTER TYPE kind RENAME TO message_kind"),
    step("Rails", "`rename_enum_value`", "rr..",
         "ALTER TYPE message_kind RENAME VALUE 'text' TO 'plain'"),
    step("Prisma", "a value removed from an `enum`, which is replaced", "rr..",
         """CREATE TYPE kind_new AS ENUM ('plain', 'poll');
            ALTER TABLE messages ALTER kind DROP DEFAULT;
            ALTER TABLE messages ALTER kind TYPE kind_new USING (kind::text::kind_new);
            ALTER TYPE message_kind RENAME TO kind_old; ALTER TYPE kind_new RENAME TO message_kind;
            DROP TYPE kind_old; ALTER TABLE messages ALTER kind SET DEFAULT 'plain'"""),

    # Upkeep.
    step("SQL", "`VACUUM FULL`", "....", "VACUUM FULL messages, members, rooms"),
    step("SQL", "`CLUSTER`", "....", "CLUSTER messages USING messages_pkey"),
    step("SQL", "`SET TABLESPACE`", "....", "ALTER TABLE messages SET TABLESPACE {tablespace}",
         "ALTER TABLE messages SET TABLESPACE pg_default"),
    step("SQL", "`SET (fillfactor = 80)`, `SET STATISTICS`, `ANALYZE`", "....",
         "ALTER TABLE messages SET (fillfactor = 80), ALTER body SET STATISTICS 200",
         "ANALYZE messages, members"),

    # Names.
    step("Rails", "`rename_table :members, :seats`", "...c", "ALTER TABLE members RENAME TO seats"),
    step("Django", "`RenameField` of a column that the policy reads", "...c",
         "ALTER TABLE seats RENAME who TO user_id"),
    step("Django", "`RenameModel` of `messages`", "...c", "ALTER TABLE messages RENAME TO posts"),
    step("Prisma", "`@@map`, back to `messages`", "...c", "ALTER TABLE posts RENAME TO messages"),

    # Access.
    step("Supabase", "`grant all on all tables`, and `functions`, to another role", "....",
         """GRANT ALL ON ALL TABLES IN SCHEMA public TO bob; GRANT USAGE ON SCHEMA auth TO bob;
            GRANT ALL ON ALL FUNCTIONS IN SCHEMA auth TO bob"""),
    step("Supabase", "`alter publication supabase_realtime add table`", "....",
         "CREATE PUBLICATION supabase_realtime",
         "ALTER PUBLICATION supabase_realtime ADD TABLE messages"),
    step("Supabase", "`create policy ... for insert`, `update` and `delete`", "....",
         """CREATE POLICY authors ON messages FOR INSERT WITH CHECK (true);
            CREATE POLICY editors ON messages FOR UPDATE USING (score = auth.uid());
            CREATE POLICY nobody ON messages FOR DELETE USING (false)"""),
    step("Supabase", "`create policy ... for select to` another role", "....",
         "CREATE POLICY auditors ON messages FOR SELECT TO bob USING (true)"),
    step("Supabase", "`alter policy ... rename`", "....",
         "ALTER POLICY readers ON messages RENAME TO members"),
    step("Supabase", "`create or replace function auth.uid()`, unchanged", "....", UID.format("")),
    step("Supabase", "the same, with another body for the same result", "cc.c", UID.format(" + 0")),
    step("Supabase", "the same, with another result", "dd.d", UID.format(" + 1")),
    step("Supabase", "`create policy ... for select`", "dd.d",
         "CREATE POLICY open ON messages FOR SELECT USING (room = 3)"),
    step("Supabase", "`alter policy ... using`", "dd.d",
         "ALTER POLICY open ON messages USING (room = 1)"),
    step("Supabase", "`enable row level security` on `members`, with a policy", "cc.c",
         """ALTER TABLE seats ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON seats FOR SELECT USING (user_id = auth.uid())"""),
    step("Supabase", "`disable row level security`", "dd.d",
         "ALTER TABLE messages DISABLE ROW LEVEL SECURITY"),
    step("Supabase", "`enable row level security`", "dd.d",
         "ALTER TABLE messages ENABLE ROW LEVEL SECURITY"),

    # The rest.
    step("Django", "`flush`, which is `TRUNCATE`", "rrrd", "TRUNCATE messages"),
    step("Rails", "`remove_column :messages, :body`", "reee", "ALTER TABLE messages DROP body"),
]

PARTITION_STEPS = [
    step("SQL", "`CREATE TABLE ... PARTITION OF`", "....",
         "CREATE TABLE part1 PARTITION OF messages FOR VALUES FROM (1000) TO (2000)"),
    step("SQL", "the same, with rows written in that transaction", "dddd",
         """CREATE TABLE part2 PARTITION OF messages FOR VALUES FROM (2000) TO (3000);
            INSERT INTO messages VALUES (2000, 1, 'new');
            UPDATE messages SET body = 'hello' WHERE id = 2000"""),
    step("SQL", "`ATTACH PARTITION`, empty", "....",
         "CREATE TABLE part3 (LIKE messages INCLUDING ALL)",
         "ALTER TABLE messages ATTACH PARTITION part3 FOR VALUES FROM (3000) TO (4000)"),
    step("SQL", "`DETACH PARTITION`, empty", "....", "ALTER TABLE messages DETACH PARTITION part3"),
    step("SQL", "`DETACH PARTITION ... CONCURRENTLY`, empty", "....",
         "ALTER TABLE messages DETACH PARTITION part1 CONCURRENTLY"),
    step("SQL", "`VACUUM FULL`", "....", "VACUUM FULL messages"),
    step("SQL", "`DETACH PARTITION`, with rows", "rrrd",
         "ALTER TABLE messages DETACH PARTITION part2"),
    step("SQL", "`ATTACH PARTITION`, with rows", "rrrd",
         "ALTER TABLE messages ATTACH PARTITION part2 FOR VALUES FROM (2000) TO (3000)"),
    step("SQL", "`DELETE` of a partition's rows", "dddd", "DELETE FROM part2"),
    step("SQL", "`DROP TABLE` of a partition that is empty", "....", "DROP TABLE part2"),
]
