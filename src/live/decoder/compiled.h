/*
 * compiled.h
 *	  The decoder's own, executable view of the tables that have subscriptions.
 *
 * It is built and reviewed only between decoded transactions, under the catalog as of
 * the last commit.  Each object is there for as long as a subscription needs it.
 */
#ifndef PUSHIDX_DECODER_COMPILED_H
#define PUSHIDX_DECODER_COMPILED_H

#include "lib/ilist.h"

#include "live/subscription/candidate.h"
#include "live/subscription/payload.h"

typedef struct CompiledTable
{
	dlist_node node;
	Oid relid;
	LiveTable *shared;
	dlist_head templates;
	dlist_head shapes;
	dlist_head payloads;
	int each_change;	   /* how many of the templates get each change of a transaction */
	EventCause gap;		   /* why this transaction's changes are not the whole story */
	MemoryContext context; /* of all that follows */
	TableInfo *info;
	TupleTableSlot *rows[NUM_VERSIONS];
	List *virtual_columns;
} CompiledTable;

typedef struct VirtualColumn
{
	AttrNumber attnum;
	ExprState *state; /* NULL if it cannot be computed */
} VirtualColumn;

/* How shapes and payloads begin.  Each lives in its own memory context. */
typedef struct CompiledPiece
{
	dlist_node node;
	int refcount;
} CompiledPiece;

typedef struct TableShape
{
	CompiledPiece part;
	dsa_pointer pointer;
	const Shape *shape;
	Bitmapset *columns;
	CompiledShape *compiled; /* NULL if it cannot be computed */
	int each_change;		 /* how many of its templates get each change of a transaction */

	/* For the current change. */
	ShapeReading readings[NUM_VERSIONS];
} TableShape;

/* One for each set of columns, so that a row is encoded once however many get it. */
typedef struct CompiledPayload
{
	CompiledPiece part;
	Bitmapset *columns;
	Trust trust;
	Oid role;
	Payload *encoder;

	/* For the change with this serial. */
	uint64 serial;
	bool needs[NUM_VERSIONS];
	RowJson json[NUM_VERSIONS];
	Failure failure;
} CompiledPayload;

typedef struct CompiledTemplate
{
	dlist_node node;
	CompiledTable *table;
	SharedTemplate *shared;
	const Template *spec;
	int64 subscriptions;
	uint64 digest;
	uint64 settings;	   /* a digest of the inherited settings that it reads */
	List *later_names;	   /* Premises on the names that its table and columns were renamed to */
	MemoryContext context; /* of all that follows */
	EventCause end_cause;  /* if it cannot be served */
	const char *end_detail;
	bool outdated; /* its terms have changed; then it is not compiled either */
	Filter *filter;
	Bitmapset *filter_columns; /* all that decide whether it accepts a row */
	Bitmapset *split_columns;
	CompiledPayload *payload; /* NULL for a sentinel */
	List *shapes;
} CompiledTemplate;

extern dlist_head compiled_tables;

/* Rises when a table comes, goes or is described again. */
extern uint64 compiled_generation;

static inline CompiledTemplate *
compiled_template(const Subscription *sub)
{
	return subscription_shared_template(sub)->compiled;
}

/* These two need a transaction and the historic snapshot. */
extern CompiledTemplate *compiled_acquire(Subscription *sub);

extern void compiled_release(Subscription *sub);

/* Those that the decoder has taken over. */
extern List *compiled_template_subscriptions(const CompiledTemplate *template);
extern List *compiled_table_subscriptions(CompiledTable *table);

/* For review.c, which compiles again what the catalog has outdated. */
extern void compiled_describe_table(CompiledTable *table);
extern void compiled_prepare_template(CompiledTemplate *template);
extern void compiled_unprepare_template(CompiledTemplate *template);

#endif /* PUSHIDX_DECODER_COMPILED_H */
