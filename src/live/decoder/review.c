/*
 * review.c
 *	  Checking the decoder's compiled templates after the catalog or the settings have changed.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/definitions.h"
#include "live/catalog/premise.h"
#include "live/decoder/compiled.h"
#include "live/decoder/continuity.h"
#include "live/decoder/control_event.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/review.h"
#include "live/filter/claims.h"

/*
 * After a reload of the configuration, mark as stale the subscriptions that read a setting which
 * the reload has changed.  Returns whether there were any.
 */
bool
review_settings(void)
{
	static TimestampTz followed;
	bool changed = false;
	dlist_iter table;
	dlist_iter iter;

	if (likely(followed == PgReloadTime))
		return false;
	followed = PgReloadTime;
	query_catalog_changed_at = database->cuts;
	dlist_foreach(table, &compiled_tables)
	{
		dlist_foreach(iter, &dlist_container(CompiledTable, node, table.cur)->templates)
		{
			CompiledTemplate *template = dlist_container(CompiledTemplate, node, iter.cur);
			uint64 before = template->settings;

			template->settings = premises_settings_digest(template_premises(template->spec));
			if (template->settings == before)
				continue;
			foreach_ptr(Subscription, sub, compiled_template_subscriptions(template))
				control_redefine(sub);
			changed = true;
		}
	}
	return changed;
}

/* Put a plain filter under the policies that have come to apply to it, or else end it. */
static void
apply_policies(Subscription *sub)
{
	bool has_claims;

	LWLockAcquire(&database->lock, LW_SHARED);
	has_claims = claims_are_complete(member_read_source(sub).claims);
	LWLockRelease(&database->lock);
	if (!has_claims || !control_renew(sub))
		control_end(sub, CAUSE_ACCESS,
					psprintf("row-level security has come to apply to table \"%s\"",
							 compiled_template(sub)->table->info->name));
}

/*
 * Return true if a subscription's template can be served.  Otherwise end the subscription, or make
 * it stale if resolving it again can help.
 */
bool
review_admit(Subscription *sub)
{
	const CompiledTemplate *template = compiled_template(sub);

	if (template->end_cause != CAUSE_NONE)
		control_end(sub, template->end_cause, template->end_detail);
	else if (template->outdated && template->spec->kind == TEMPLATE_DEPENDENCY)
		control_end(sub, CAUSE_ACCESS, NULL);
	else if (template->outdated && template->spec->kind == TEMPLATE_FIXED)
		apply_policies(sub);
	else if (template->outdated)
		control_redefine(sub);
	return template->end_cause == CAUSE_NONE && !template->outdated;
}

/* May the rows of a template's subscriptions have changed with no row event? */
static bool
is_broken_by(const CompiledTemplate *template, const Discontinuity *lost)
{
	const Template *spec = template->spec;

	return lost->rows ||
		   (lost->columns != NULL &&
			(bms_overlap(lost->columns, template_columns_read(spec, template->table->info)) ||
			 bms_overlap(lost->columns, template_columns(spec, USE_POLICY))));
}

/*
 * Have a template's durable subscriptions resolved again, although their results are the same.
 * Their stored digests are coarser than the review, and a restart would reset them otherwise.
 */
static void
renew_stored_digests(const CompiledTemplate *template)
{
	foreach_ptr(Subscription, sub, compiled_template_subscriptions(template))
		if (channel_is_durable(subscription_channel(sub)))
			(void) control_renew(sub);
}

/*
 * Note that a change which outdated a template has been undone.  Its filters that are still behind
 * have had other predicates in between, and must not take the present one for all of that time.
 */
static void
redefine_again(const CompiledTemplate *template)
{
	foreach_ptr(Subscription, sub, compiled_template_subscriptions(template))
		control_redefine(sub);
}

/*
 * Prepare a template again.  End its subscriptions or make them stale if it cannot be served, and
 * reset them if its digest or their stored values have changed.
 */
static void
review_template(CompiledTemplate *template, const Discontinuity *lost)
{
	uint64 code_digest = template->code_digest;
	uint64 columns_digest = template->digest - code_digest;
	uint64 stored_inputs = template->stored_inputs;
	bool was_served = template->end_cause == CAUSE_NONE && !template->outdated;

	CHECK_FOR_INTERRUPTS();
	compiled_prepare_template(template);
	if (template->end_cause == CAUSE_NONE && is_broken_by(template, lost))
		control_reset_all(compiled_template_subscriptions(template), CAUSE_SCHEMA,
						  "the table was rewritten, or has gained or lost a partition with rows");
	else if (template->end_cause == CAUSE_NONE &&
			 template->digest - template->code_digest != columns_digest)
		control_reset_all(compiled_template_subscriptions(template), CAUSE_SCHEMA,
						  "the table, or a type or function that is used with it, has changed");
	else if (template->end_cause == CAUSE_NONE && template->code_digest != code_digest)
		control_replace_code(compiled_template_subscriptions(template),
							 "a function or other object that is applied to its rows has changed");
	if (template->end_cause != CAUSE_NONE || template->outdated)
		foreach_ptr(Subscription, sub, compiled_template_subscriptions(template))
			(void) review_admit(sub);
	else if (!was_served)
		redefine_again(template);
	else if (template->stored_inputs != stored_inputs)
		renew_stored_digests(template);
}

/*
 * True if a template can have been outdated by a change to a function or a type that it does not
 * use directly: it applies users' code to rows, its stored digest covers all functions, or a
 * premise on code fails.  One that is outdated may have been put right.
 */
static bool
depends_on_other_code(const CompiledTemplate *template)
{
	List *premises = template_premises(template->spec);

	return template->outdated || template->spec->trust == TRUST_PROCEDURAL ||
		   (template->spec->kind == TEMPLATE_RENEWABLE &&
			(template->spec->uses & USES_FUNCTIONS)) ||
		   ((premises_include(premises, PREMISE_FUNCTION) ||
			 premises_include(premises, PREMISE_CODE)) &&
			premises_find_failed(premises) != NULL);
}

/* True if some column has another type than before. */
static bool
has_retyped_column(TupleDesc before, TupleDesc after)
{
	for (int i = 0; before != NULL && after != NULL && i < Min(before->natts, after->natts); i++)
		if (TupleDescAttr(before, i)->atttypid != TupleDescAttr(after, i)->atttypid)
			return true;
	return false;
}

/*
 * Give up on the changes that the history has kept of a table, since some of their values are no
 * longer the table's.  A filter that does not read those columns may have a successor that does.
 */
static void
distrust_history(CompiledTable *table)
{
	List *subs = NIL;

	compiled_note_unkept(table);
	foreach_ptr(Subscription, sub, table->behind > 0 ? compiled_table_subscriptions(table) : NIL)
	{
		const LiveQuery *query = subscription_query(sub);

		if (query != NULL && query->behind.table == table &&
			query->behind.since < table->kept_until)
			subs = lappend(subs, sub);
	}
	control_reset_all(subs, CAUSE_SCHEMA,
					  "a column was rewritten while the subscription caught up");
}

/* Describe a table again, and return what the transaction has done to its rows with no events. */
static Discontinuity
describe_again(CompiledTable *table, const CommandList *command_list)
{
	const TableInfo *before = table->info;
	Discontinuity lost;
	dlist_iter iter;

	compiled_describe_table(table);
	lost = continuity_check(before, table->info, command_list);
	table->kept_rows = !lost.rows && lost.columns == NULL;
	if (before->storage_digest != table->info->storage_digest ||
		before->constraints_digest != table->info->constraints_digest)
		table->altered_at = database->cuts;

	/* A compiled filter knows the types of its columns. */
	if (has_retyped_column(before->desc, table->info->desc))
		dlist_foreach(iter, &table->templates)
			dlist_container(CompiledTemplate, node, iter.cur)->filter = NULL;
	return lost;
}

/*
 * Review all of a table's templates if its description is outdated.  Otherwise, if some function or
 * type has changed, review those that may depend on it.  They are all unprepared first, so that the
 * shapes and payloads that they share are made anew.
 */
static void
review_table(CompiledTable *table, bool code_changed, const CommandList *command_list)
{
	bool outdated = table_is_outdated(table->info);
	Discontinuity lost = {0};
	List *templates = NIL;
	dlist_iter iter;

	if (!outdated && !code_changed)
		return;
	dlist_foreach(iter, &table->templates)
	{
		CompiledTemplate *template = dlist_container(CompiledTemplate, node, iter.cur);

		if (!outdated && !depends_on_other_code(template))
			continue;
		compiled_unprepare_template(template);
		templates = lappend(templates, template);
	}
	if (outdated)
		lost = describe_again(table, command_list);
	if (lost.columns != NULL)
		distrust_history(table);
	foreach_ptr(CompiledTemplate, template, templates)
		review_template(template, &lost);
}

/*
 * True if a type's definition has changed since this value of catalog_clock().  Every temporary
 * table brings types with it, so an invalidation alone says little, and a digest of the definitions
 * decides.
 */
static bool
types_changed_since(uint64 since)
{
	static uint64 reviewed;
	uint64 before = reviewed;

	if (catalog_any_type_changed_since(since))
		reviewed = definitions_types_digest();
	return reviewed != before;
}

/*
 * Reset, make stale or end the subscriptions that are affected by changes to the catalog since
 * "since", which is an earlier value of catalog_clock().  "command_list" has the commands of the
 * commit that has just been read, or is NULL.  This needs a transaction and the historic snapshot.
 */
void
review_templates(uint64 since, const CommandList *command_list)
{
	bool code_changed = types_changed_since(since) || catalog_any_function_changed_since(since);
	dlist_iter iter;

	AssertDecoder();
	dlist_foreach(iter, &compiled_tables)
		review_table(dlist_container(CompiledTable, node, iter.cur), code_changed, command_list);
}
