"""A pushidx index from SQLAlchemy and pgvector-python.  It connects as PGHOST and its kin say.

The database needs CREATE EXTENSION pushidx_pgvector CASCADE.

    python3 with_sqlalchemy.py add LANG          stores each vector on standard input
    python3 with_sqlalchemy.py nearest LANG K    prints K ids for each vector on standard input
"""

import sys
from collections.abc import Sequence

from pgvector.sqlalchemy import VECTOR
from sqlalchemy import Index, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Article(Base):
    __tablename__ = "articles"
    __table_args__ = (
        Index("articles_embedding", "embedding",
              postgresql_using="pushidx",    # was "hnsw"
              postgresql_with={"m": 16, "ef_construction": 64},
              postgresql_ops={"embedding": "vector_cosine_ops"}),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    lang: Mapped[str]
    embedding: Mapped[list[float]] = mapped_column(VECTOR(16))


def nearest(session: Session, lang: str, vector: list[float], k: int) -> Sequence[int]:
    return session.scalars(select(Article.id).where(Article.lang == lang)
                           .order_by(Article.embedding.cosine_distance(vector)).limit(k)).all()


def main(command: str, lang: str, k: str = "10") -> None:
    engine = create_engine("postgresql+psycopg://")
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        for line in sys.stdin:
            vector = [float(x) for x in line.split()]
            if command == "add":
                session.add(Article(lang=lang, embedding=vector))
            else:
                print(*nearest(session, lang, vector, int(k)))


if __name__ == "__main__":
    main(*sys.argv[1:])
