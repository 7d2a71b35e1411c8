/*
 * follow.h
 *	  What a statement's DDL means for watches, stored subscriptions and rules.
 */
#ifndef PUSHIDX_DDL_FOLLOW_H
#define PUSHIDX_DDL_FOLLOW_H

#include "access/attnum.h"

#include "live/watch/mark.h"

/* The object of each is a relation, unless said otherwise. */
typedef enum NoteKind
{
	NOTE_RELATION_DROPPED,
	NOTE_TABLE_ALTERED,
	NOTE_COLUMN_ADDED,
	NOTE_COLUMN_ALTERED,
	NOTE_INDEX_ALTERED,
	NOTE_PARENT_CHANGED, /* it has gained or lost that parent */
	NOTE_MARK_DROPPED,
	NOTE_TRIGGER_ALTERED,	/* a row of pg_trigger */
	NOTE_REWRITE_RULE_MADE, /* a row of pg_rewrite */
	NOTE_TABLE_PUBLISHED,	/* a row of pg_publication_rel */
	NOTE_PUBLICATION_CHANGED
} NoteKind;

/* One change of the catalog, with those facts from before it that are needed to judge it. */
typedef struct Note
{
	NoteKind kind;
	Oid object;
	uint64 serial;
	SubTransactionId subid;
	union
	{
		struct
		{
			Oid schema;
			char persistence;
		} table;
		struct
		{
			AttrNumber attnum;
			char *name;
		} column;
		char *index_name;
		Oid parent;
		Mark mark;
	};
} Note;

/* Act on the Notes of a statement that is done, or raise an error to refuse it. */
extern void follow_ddl(List *notes);

#endif /* PUSHIDX_DDL_FOLLOW_H */
