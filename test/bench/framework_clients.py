# mypy: disable-error-code="import"
"""Each framework's own client: how it is opened, what its table holds, and how it searches."""

import json
import logging
import os
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # it is read on import
logging.getLogger("haystack_integrations").setLevel(logging.ERROR)

DIMS = 384
K = 10

Vector = list[float]
Filter = dict[str, Any]  # each field of the metadata must have this value


def url(dsn: str, driver: str) -> str:
    return ("postgresql+{driver}://{user}@/{dbname}?host={host}&port={port}"
            .format(driver=driver, **conninfo_to_dict(dsn)))


class Client:
    """`recipe` is the guide's Python, or empty for the usual options.  None makes the table too."""

    title: str  # of its section in the guide
    table: str
    fill: str  # what follows INSERT INTO table, to copy source(id, embedding, metadata)
    old_index: str  # pgvector's, as the framework or its manual names it

    def __init__(self, dsn: str, recipe: str | None) -> None:
        raise NotImplementedError

    def search(self, vector: Vector, where: Filter) -> list[int]:
        raise NotImplementedError


def run_recipe(recipe: str, **names: Any) -> Any:
    exec(recipe, names)
    return names["store"]


class LangChain(Client):
    title = "LangChain's PGVector"
    table = "langchain_pg_embedding"
    fill = """(id, collection_id, embedding, document, cmetadata)
              SELECT id, (SELECT uuid FROM langchain_pg_collection), embedding, id, metadata"""
    old_index = "langchain_hnsw"

    def __init__(self, dsn: str, recipe: str | None) -> None:
        from langchain_core.embeddings import FakeEmbeddings
        from langchain_postgres import PGVector

        self.store = PGVector(FakeEmbeddings(size=DIMS), connection=url(dsn, "psycopg"),
                              embedding_length=DIMS)

    def search(self, vector: Vector, where: Filter) -> list[int]:
        where = {key: {"$in": [to]} if key == "tenant" else to for key, to in where.items()}
        found = self.store.similarity_search_by_vector(vector, K, filter=where or None)
        return [int(document.page_content) for document in found]


class LangChainStore(LangChain):
    title = "LangChain's PGVectorStore"
    table = "chunks"
    fill = """(langchain_id, content, embedding, langchain_metadata)
              SELECT gen_random_uuid(), id, embedding, metadata"""
    old_index = "chunkslangchainvectorindex"

    def __init__(self, dsn: str, recipe: str | None) -> None:
        from langchain_core.embeddings import FakeEmbeddings
        from langchain_postgres import PGEngine, PGVectorStore

        engine = PGEngine.from_connection_string(url(dsn, "psycopg"))
        if recipe is None:
            engine.init_vectorstore_table(self.table, DIMS)
        self.store = PGVectorStore.create_sync(engine, FakeEmbeddings(size=DIMS), self.table)

    def search(self, vector: Vector, where: Filter) -> list[int]:
        found = self.store.similarity_search_by_vector(vector, K, filter=where or None)
        return [int(document.page_content) for document in found]


class LlamaIndex(Client):
    title = "LlamaIndex"
    table = "data_docs"
    fill = "(node_id, text, embedding, metadata_) SELECT id, id, embedding, metadata"
    old_index = "data_docs_embedding_idx"
    before = """store = PGVectorStore.from_params(
        connection_string=url, async_connection_string=async_url, table_name="docs", embed_dim=384,
        hnsw_kwargs={"hnsw_m": 16, "hnsw_ef_construction": 64, "hnsw_ef_search": 40})"""

    def __init__(self, dsn: str, recipe: str | None) -> None:
        from llama_index.vector_stores.postgres import PGVectorStore

        self.store = run_recipe(recipe or self.before, PGVectorStore=PGVectorStore,
                                url=url(dsn, "psycopg2"), async_url=url(dsn, "asyncpg"))
        self.store.add([])

    def search(self, vector: Vector, where: Filter) -> list[int]:
        from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery

        tests = [MetadataFilter(key=key, value=to) for key, to in where.items()]
        filters = MetadataFilters(filters=tests) if tests else None
        query = VectorStoreQuery(vector, K, filters=filters)
        return [int(node) for node in self.store.query(query).ids]


class Haystack(Client):
    title = "Haystack"
    table = "haystack_documents"
    fill = "(id, content, embedding, meta) SELECT id, id, embedding, metadata"
    old_index = "haystack_hnsw_index"
    before = """store = PgvectorDocumentStore(connection_string=secret, embedding_dimension=384,
                                              search_strategy="hnsw")"""

    def __init__(self, dsn: str, recipe: str | None) -> None:
        from haystack.utils import Secret
        from haystack_integrations.components.retrievers.pgvector import PgvectorEmbeddingRetriever
        from haystack_integrations.document_stores.pgvector import PgvectorDocumentStore

        store = run_recipe(recipe or self.before, PgvectorDocumentStore=PgvectorDocumentStore,
                           secret=Secret.from_token(dsn))
        store.count_documents()
        self.retriever = PgvectorEmbeddingRetriever(document_store=store, top_k=K)

    def search(self, vector: Vector, where: Filter) -> list[int]:
        tests = [{"field": f"meta.{key}", "operator": "==", "value": to}
                 for key, to in where.items()]
        filters = {"operator": "AND", "conditions": tests} if tests else None
        return [int(document.id) for document in self.retriever.run(vector, filters)["documents"]]


class Supabase(Client):
    """Its clients speak HTTP to PostgREST, so this calls the functions in PostgREST's manner."""

    title = "Supabase"
    table = "documents"
    fill = "(id, content, embedding, metadata) SELECT id, id, embedding, metadata"
    old_index = "documents_embedding_idx"
    schema = f"""
        CREATE TABLE documents (id bigint PRIMARY KEY, content text, metadata jsonb,
                                embedding vector({DIMS}));
        CREATE FUNCTION match_documents(query_embedding vector, match_threshold float8,
                                        match_count int)
        RETURNS TABLE (id bigint, content text, similarity float8) LANGUAGE sql STABLE AS $$
            SELECT id, content, 1 - (embedding <=> query_embedding) FROM documents
            WHERE 1 - (embedding <=> query_embedding) > match_threshold
            ORDER BY embedding <=> query_embedding LIMIT match_count $$;
        CREATE FUNCTION match_documents(query_embedding vector, match_count int, filter jsonb)
        RETURNS TABLE (id bigint, content text, similarity float8) LANGUAGE plpgsql AS $$ BEGIN
            RETURN QUERY SELECT d.id, d.content, 1 - (embedding <=> query_embedding)
            FROM documents d WHERE metadata @> filter
            ORDER BY embedding <=> query_embedding LIMIT match_count;
        END $$"""

    def __init__(self, dsn: str, recipe: str | None) -> None:
        self.conn = psycopg.connect(dsn, autocommit=True)
        if recipe is None:
            self.conn.execute(self.schema)

    def search(self, vector: Vector, where: Filter) -> list[int]:
        name, kind = ("filter", "jsonb") if where else ("match_threshold", "float8")
        body = json.dumps({"query_embedding": vector, "match_count": K, name: where or 0})
        rows = self.conn.execute(f"""
            SELECT coalesce(json_agg(found), '[]')
            FROM (SELECT * FROM json_to_record(%s::json)
                      AS (query_embedding vector, match_count int, {name} {kind}) LIMIT 1) body,
                 match_documents(query_embedding := body.query_embedding,
                                 match_count := body.match_count, {name} := body.{name}) found""",
                                 [body], prepare=True)
        return [row["id"] for found, in rows for row in found]


CLIENTS: dict[str, type[Client]] = {
    "langchain": LangChain, "langchain-store": LangChainStore, "llamaindex": LlamaIndex,
    "haystack": Haystack, "supabase": Supabase}
