/*
 * compiled.h
 *	  The decoder's private, executable form of the tables and templates that have subscriptions.
 *
 * "Compiled" here means ready to run in the decoder: expressions have been turned into ExprStates,
 * and columns have their JSON encoders.
 *
 * These objects are built and reviewed only between decoded transactions.  Building an object needs
 * a transaction, and the historic snapshot as of the last commit.  Each lasts for as long as a
 * subscription needs it.
 */
#ifndef PUSHIDX_DECODER_COMPILED_H
#define PUSHIDX_DECODER_COMPILED_H

#include "lib/ilist.h"

#include "live/subscription/candidate.h"
#include "live/subscription/payload.h"

/* A table that has active subscriptions. */
typedef struct CompiledTable
{
	dlist_node node; /* in compiled_tables */
	Oid relid;
	LiveTable *shared;
	dlist_head templates;  /* CompiledTemplates */
	dlist_head shapes;	   /* TableShapes */
	dlist_head payloads;   /* CompiledPayloads */
	int each_change;	   /* how many of the templates get each change of a transaction */
	uint64 changed_at;	   /* Database.cuts when a row last changed, or may have */
	uint64 unkept_at;	   /* likewise for a change that live/route/history.h has not kept */
	int64 kept_until;	   /* the position in the history after its last change there */
	XLogRecPtr kept_from;  /* a filter that is behind from here finds all its changes there */
	uint64 altered_at;	   /* Database.cuts when its storage or constraints last changed */
	bool kept_rows;		   /* did the last change to its storage leave every row as it was? */
	int behind;			   /* how many filters the history is kept for */
	int dependencies;	   /* how many of the templates are those of dependencies */
	EventCause gap;		   /* the cause of the reset that this transaction owes, if any */
	MemoryContext context; /* of all that follows */
	TableInfo *info;
	TupleTableSlot *rows[NUM_VERSIONS]; /* hold the change that is being routed */
	List *virtual_columns;				/* VirtualColumns */
	Candidates *live_scans; /* its live subscriptions without a guard, if they have been listed */
	uint64 live_scans_at;	/* subscription_changes when they were */
} CompiledTable;

/* A virtual generated column, which the WAL has no value for. */
typedef struct VirtualColumn
{
	AttrNumber attnum;
	ExprState *state; /* NULL if it cannot be computed */
} VirtualColumn;

/*
 * The header of a TableShape or a CompiledPayload.  These "parts" are shared among templates, and
 * each has its own memory context.
 */
typedef struct CompiledPart
{
	dlist_node node;
	int refcount;
} CompiledPart;

/* The subscriptions that the decoder evaluates a template or a shape for. */
typedef struct Served
{
	int64 count; /* those that have acquired it, less those that are put off */
	Oid payer;	 /* their channels' owner, or the role that it runs as if they have had several */
} Served;

/* A shape of the table's guards: what to compute from a row to probe the guard index. */
typedef struct TableShape
{
	CompiledPart part;
	dsa_pointer pointer; /* to the shape in the guard index */
	const Shape *shape;
	Bitmapset *columns;		 /* that it reads */
	CompiledShape *compiled; /* NULL if it cannot be computed */
	int each_change;		 /* how many of its templates get each change of a transaction */
	Served served;			 /* by all its templates */

	/* What has been computed from the current change. */
	ShapeReading readings[NUM_VERSIONS];
} TableShape;

/*
 * An encoder for one set of columns, so that a row is encoded once however many subscriptions get
 * it.
 */
typedef struct CompiledPayload
{
	CompiledPart part;
	Bitmapset *columns;
	Trust trust;
	Oid role; /* to encode as, in the sandbox */
	Payload *encoder;

	/* The rest is about the change with this serial number; see live/route/route.c. */
	uint64 serial;
	bool needs[NUM_VERSIONS]; /* which versions some event will carry */
	RowJson json[NUM_VERSIONS];
	Failure failure; /* if encoding has failed */
	bool is_put_off; /* see live/route/budget.h */
} CompiledPayload;

/* A template that has active subscriptions. */
typedef struct CompiledTemplate
{
	dlist_node node;
	CompiledTable *table;
	SharedTemplate *shared;
	const Template *spec;
	int64 subscriptions; /* how many subscriptions have acquired it */
	Served served;
	uint64 digest;		   /* template_digest(); if it changes, subscriptions are reset */
	uint64 code_digest;	   /* template_code_digest() */
	uint64 stored_inputs;  /* template_stored_inputs() */
	uint64 settings;	   /* a digest of the inherited settings that it reads */
	List *later_names;	   /* Premises on the names that renames have given */
	MemoryContext context; /* of all that follows */
	EventCause end_cause;  /* if it cannot be served */
	const char *end_detail;
	bool outdated; /* its subscriptions must be resolved again; it is not compiled */
	Filter *filter;
	Bitmapset *filter_columns; /* all that decide whether it accepts a row */
	Bitmapset *split_columns;  /* a change to these is sent as "remove" and "add" */
	CompiledPayload *payload;  /* NULL for a dependency */
	List *shapes;			   /* TableShapes */
} CompiledTemplate;

/* All the CompiledTables. */
extern dlist_head compiled_tables;

/* This rises when a CompiledTable is made or freed, or reads its description again. */
extern uint64 compiled_generation;

/* Database.cuts at the last commit that the decoder has read in its database. */
extern uint64 compiled_commit_at;

/* The position in the WAL that the end of the history stands for; see behind_reach(). */
extern XLogRecPtr compiled_position;

/* May a filter be behind, or the common lane have a batch?  See live/route/history.h. */
extern bool compiled_history_wanted;

/* True if the table's changes are to be kept in the history. */
static inline bool
compiled_keeps_history(const CompiledTable *table)
{
	return compiled_history_wanted && (table->behind > 0 || table->dependencies > 0);
}

/* Note that the history does not tell all that the present transaction has done to a table. */
static inline void
compiled_note_unkept(CompiledTable *table)
{
	table->unkept_at = database->cuts;
	table->kept_from = compiled_position + 1;
}

static inline CompiledTemplate *
compiled_template(const Subscription *sub)
{
	return subscription_shared_template(sub)->compiled;
}

extern void compiled_acquire(Subscription *sub);
extern void compiled_release(Subscription *sub);
extern void compiled_count_served(const Subscription *sub, int delta);
extern List *compiled_template_subscriptions(const CompiledTemplate *template);
extern List *compiled_table_subscriptions(CompiledTable *table);

/* For review.c, which rebuilds the objects that changes to the catalog have outdated. */
extern void compiled_describe_table(CompiledTable *table);
extern void compiled_prepare_template(CompiledTemplate *template);
extern void compiled_unprepare_template(CompiledTemplate *template);

#endif /* PUSHIDX_DECODER_COMPILED_H */
