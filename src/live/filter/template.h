/*
 * template.h
 *	  All that a subscription asks for, except its constants and its channel.
 *
 * A template is flat and has no padding of chance content, so it can be copied and
 * interned by its bytes.  It lives in memory only, but a digest of it is stored.
 */
#ifndef PUSHIDX_FILTER_TEMPLATE_H
#define PUSHIDX_FILTER_TEMPLATE_H

#include "executor/tuptable.h"
#include "lib/stringinfo.h"

#include "live/filter/calls.h"
#include "live/filter/policy_digest.h"

/* The ways in which a template uses a column. */
#define USE_FILTER 0x01
#define USE_PAYLOAD 0x02
#define USE_SPLIT 0x04
#define USE_BIND 0x08
#define USE_ANY 0x0F /* of those, which the subscriber needs privileges for */
#define USE_POLICY 0x10

/* A column as it was when the subscription was made. */
typedef struct TemplateColumn
{
	AttrNumber attnum;
	uint16 uses;
	Oid type;
	int32 typmod;
	Oid collation;
} TemplateColumn;

typedef enum TemplateKind
{
	TEMPLATE_FIXED,
	TEMPLATE_RENEWABLE, /* holds the outcome of policies or subqueries */
	TEMPLATE_DEPENDENCY /* accepts the rows that a subquery read, and splits on its columns */
} TemplateKind;

typedef struct Template
{
	uint32 size;
	Oid relid;
	Oid subscriber;
	TemplateKind kind;
	PolicyDigest policy_digest; /* unless it is fixed: as they were when it was made */

	/*
	 * Durable subscriptions store a hash of this, and are reset at a restart if it comes out
	 * otherwise.  So it is a stored format: what it covers, and how, must never change.
	 */
	uint64 stored_digest;

	Trust trust;		/* of the policy, the filter and the bind_on comparison */
	int uses;			/* USES_FUNCTIONS and the like */
	bool initial;		/* does it load rows? */
	bool all_columns;	/* is every column, present or future, in the payload? */
	AttrNumber bind_on; /* zero if there is none */
	Oid bind_operator;
	int nconstants;
	uint32 tree_offset;
	uint32 policy_offset;	   /* zero unless row-level security applies */
	uint32 search_path_offset; /* zero unless the filter is procedural */
	uint32 order_offset;	   /* zero unless the policy has an order */
	uint32 premises_offset;	   /* they go on to the end */
	int ncolumns;
	TemplateColumn columns[FLEXIBLE_ARRAY_MEMBER];
} Template;

typedef struct TemplateOptions
{
	bool initial;
	bool all_columns;
	Bitmapset *payload;
	Bitmapset *split_on;
	AttrNumber bind_on;
	TemplateKind kind;
	Oid role; /* the current user, if it is invalid */
	Node *policy;
	List *order; /* the policy's */
	PolicyDigest terms;
	int uses;
	List *premises;
} TemplateOptions;

/* The trees are resolved; their constants are packed into the buffer. */
extern Template *template_build(const TableInfo *table, Node *tree, const TemplateOptions *options,
								StringInfo constants);

extern Template *template_copy(const Template *template);
extern Node *template_tree(const Template *template);
extern Node *template_policy(const Template *template);
extern List *template_policy_order(const Template *template);
extern List *template_premises(const Template *template);
extern TemplateOptions template_options(const Template *template);
extern Persona template_persona(const Template *template);
extern Bitmapset *template_columns(const Template *template, int uses);
extern Bitmapset *template_payload(const Template *template, const TableInfo *table);
extern Bitmapset *template_columns_read(const Template *template, const TableInfo *table);

/* Can the template be served from the table as it now is? */
extern Problem template_check(const Template *template, const TableInfo *table);

/* And is its trust still deserved?  Only one that has been kept for a while need be asked. */
extern Problem template_check_trust(const Template *template);

/* If so: a digest that changes whenever what was sent so far may no longer hold. */
extern uint64 template_digest(const Template *template, const TableInfo *table);

/* Are the policies, roles and functions that it was resolved under still the same? */
extern bool template_policies_hold(const Template *template, const TableInfo *table);

/* Do those last two answers depend on every function or type that users have defined? */
static inline bool
template_depends_on_all_functions(const Template *template)
{
	return template->trust == TRUST_PROCEDURAL ||
		   (template->uses & (USES_FUNCTIONS | USES_TYPES)) != 0;
}

/*
 * Is it sent every change of a transaction?  All others get the net effect for each key, and so
 * never see a version of a row that no SELECT could have returned.
 */
static inline bool
template_gets_each_change(const Template *template)
{
	return !template->initial && template->policy_offset == 0 &&
		   template->kind != TEMPLATE_DEPENDENCY;
}

#endif /* PUSHIDX_FILTER_TEMPLATE_H */
