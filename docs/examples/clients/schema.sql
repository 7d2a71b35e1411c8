-- The tables that the programs in this folder read.  with_sqlalchemy.py makes its own.
CREATE TABLE orders (id bigint PRIMARY KEY, tenant_id int, status text, amount int);
SELECT pushidx.watch('orders');

CREATE TABLE docs (id bigint PRIMARY KEY, lang text, embedding real[]);
CREATE INDEX ON docs USING pushidx (embedding);
