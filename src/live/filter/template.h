/*
 * template.h
 *	  The template: all that a subscription asks for, except its constants and its channel.
 *
 * Subscriptions that differ only in their constants and channels share one template, so the decoder
 * compiles (into an ExprState) and checks each form of filter once.  A template is flat and all its
 * padding is zeroed, so it can be copied and compared by its bytes.  It lives in memory only, but a
 * digest of it is stored.
 */
#ifndef PUSHIDX_FILTER_TEMPLATE_H
#define PUSHIDX_FILTER_TEMPLATE_H

#include "lib/stringinfo.h"

#include "live/filter/cached.h"
#include "live/filter/calls.h"
#include "live/filter/policy_digest.h"

/* The ways in which a template uses a column. */
#define USE_FILTER 0x01
#define USE_PAYLOAD 0x02
#define USE_SPLIT 0x04
#define USE_BIND 0x08
#define USE_ANY 0x0F	/* any of the above; the subscriber needs SELECT for these */
#define USE_POLICY 0x10 /* needs no privilege, as in a SELECT */

/* A column as it was when the subscription was made. */
typedef struct TemplateColumn
{
	AttrNumber attnum;
	uint16 uses; /* USE_* flags */
	Oid type;
	int32 typmod;
	Oid collation;
} TemplateColumn;

/* These values go into Template.stored_digest, so they must not change. */
typedef enum TemplateKind
{
	TEMPLATE_FIXED,		 /* has no policy or subquery */
	TEMPLATE_RENEWABLE,	 /* holds the outcome of policies or subqueries */
	TEMPLATE_DEPENDENCY, /* accepts the rows that a subquery read, and splits on its columns */
	TEMPLATE_QUERY		 /* of a subscription to a query; it has no table, and accepts no row */
} TemplateKind;

/* The columns are followed by the strings, constraints and premises that the offsets point to. */
typedef struct Template
{
	uint32 size; /* in bytes, with all that follows */
	Oid relid;
	Oid subscriber;
	TemplateKind kind;
	PolicyDigest policy_digest; /* from when it was built; unused for TEMPLATE_FIXED */

	/*
	 * Durable subscriptions store a hash of this digest, and are reset at a restart if it comes out
	 * differently.  So it is a stored format: what it covers, and how, must never change.
	 */
	uint64 stored_digest;

	Trust trust;			   /* of the policy, the filter and the bind_on comparison */
	int uses;				   /* USES_FUNCTIONS and the like */
	bool initial;			   /* does it load rows? */
	bool all_columns;		   /* is every column, present or future, in the payload? */
	AttrNumber bind_on;		   /* zero if there is none */
	Oid bind_operator;		   /* the equality operator for that column */
	int nconstants;			   /* how many were lifted from the policy and the filter */
	uint32 sorted_arrays;	   /* among them; see lookup/bisect.h */
	CachedPart cached;		   /* from the Resolution */
	uint32 tree_offset;		   /* of the filter's tree_to_text(), from the struct's start */
	uint32 policy_offset;	   /* zero unless row-level security applies */
	uint32 search_path_offset; /* zero unless trust is TRUST_PROCEDURAL */
	uint32 order_offset;	   /* zero if there is no order; see policy_order.h */
	uint32 constraints_offset; /* of the digests of the TableConstraints that it relies on */
	uint32 premises_offset;	   /* the premises reach to the end */
	int ncolumns;
	TemplateColumn columns[FLEXIBLE_ARRAY_MEMBER];
} Template;

/*
 * The input of template_build(), besides the filter.  See Template and Resolution for the fields.
 */
typedef struct TemplateOptions
{
	bool initial;
	bool all_columns;
	Bitmapset *payload;
	Bitmapset *split_on;
	AttrNumber bind_on;
	TemplateKind kind;
	Oid role; /* the subscriber; if invalid, the current user */
	Node *policy;
	List *order; /* see policy_order.h */
	PolicyDigest policy_digest;
	int uses;
	List *premises;
	CachedPart cached;
	bool old_forms;
} TemplateOptions;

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
extern Problem template_check(const Template *template, const TableInfo *table);
extern Problem template_check_trust(const Template *template);
extern uint64 template_digest(const Template *template, const TableInfo *table);
extern uint64 template_code_digest(const Template *template);
extern uint64 template_stored_inputs(const Template *template, const TableInfo *table);
extern bool template_policies_hold(const Template *template, const TableInfo *table);

/*
 * Is the template sent every change of a transaction?  All other templates get the net effect for
 * each key.  So a subscriber under a policy never sees a version of a row that no SELECT could have
 * returned.
 */
static inline bool
template_gets_each_change(const Template *template)
{
	return !template->initial && template->policy_offset == 0 &&
		   template->kind != TEMPLATE_DEPENDENCY;
}

#endif /* PUSHIDX_FILTER_TEMPLATE_H */
