/*
 * follow.h
 *	  Acting on a statement's DDL, for the sake of watches, stored subscriptions and rules.
 *
 * The hooks in ddl.c record each change to the catalogs as a Note, and pass a statement's Notes to
 * follow_ddl() when the statement is done.
 */
#ifndef PUSHIDX_DDL_FOLLOW_H
#define PUSHIDX_DDL_FOLLOW_H

#include "access/attnum.h"

#include "live/watch/mark.h"

/* What has changed.  A note's object is a relation, unless a comment here names another catalog. */
typedef enum NoteKind
{
	NOTE_RELATION_DROPPED,
	NOTE_TABLE_ALTERED,
	NOTE_COLUMN_ADDED,
	NOTE_COLUMN_ALTERED,
	NOTE_INDEX_ALTERED,
	NOTE_PARENT_CHANGED, /* the table has gained or lost a parent */
	NOTE_MARK_DROPPED,
	NOTE_TRIGGER_ALTERED,	/* a row of pg_trigger */
	NOTE_REWRITE_RULE_MADE, /* a row of pg_rewrite */
	NOTE_TABLE_PUBLISHED,	/* a row of pg_publication_rel */
	NOTE_PUBLICATION_CHANGED
} NoteKind;

/* One change to the catalogs, with the facts from before it that are needed to act on it. */
typedef struct Note
{
	NoteKind kind;
	Oid object;
	uint64 serial;			/* rises with each note of the process */
	SubTransactionId subid; /* the subtransaction that made the change */
	union
	{
		struct
		{
			Oid schema;
			char persistence;
		} table; /* NOTE_TABLE_ALTERED */
		struct
		{
			AttrNumber attnum;
			char *name;
		} column;		  /* NOTE_COLUMN_ALTERED */
		char *index_name; /* NOTE_INDEX_ALTERED */
		Oid parent;		  /* NOTE_PARENT_CHANGED */
		Mark mark;		  /* NOTE_MARK_DROPPED */
	};
} Note;

extern void follow_ddl(List *notes);

#endif /* PUSHIDX_DDL_FOLLOW_H */
