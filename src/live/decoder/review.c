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
#include "live/decoder/control_event.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/review.h"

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
	else if (template->outdated)
		control_redefine(sub);
	return template->end_cause == CAUSE_NONE && !template->outdated;
}

/*
 * Prepare a template again.  End its subscriptions or make them stale if it cannot be served, and
 * reset them if its digest has changed.
 */
static void
review_template(CompiledTemplate *template)
{
	uint64 digest = template->digest;

	CHECK_FOR_INTERRUPTS();
	compiled_prepare_template(template);
	if (template->end_cause == CAUSE_NONE && template->digest != digest)
		control_reset_all(compiled_template_subscriptions(template), CAUSE_SCHEMA,
						  "the table, or a type or function that is used with it, has changed");
	if (template->end_cause != CAUSE_NONE || template->outdated)
		foreach_ptr(Subscription, sub, compiled_template_subscriptions(template))
			(void) review_admit(sub);
}

/*
 * True if a template can have been outdated by a change to a function or a type that it does not
 * use directly: it runs users' code, whose calls are not recorded, or a function's name now leads
 * elsewhere.
 */
static bool
depends_on_other_code(const CompiledTemplate *template)
{
	List *premises;

	if (template_depends_on_all_functions(template->spec))
		return true;
	premises = template_premises(template->spec);
	return premises_include(premises, PREMISE_FUNCTION) && premises_find_failed(premises) != NULL;
}

/*
 * Review all of a table's templates if its description is outdated.  Otherwise, if some function or
 * type has changed, review those that may depend on it.  They are all unprepared first, so that the
 * shapes and payloads that they share are made anew.
 */
static void
review_table(CompiledTable *table, bool code_changed)
{
	bool outdated = table_is_outdated(table->info);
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
		compiled_describe_table(table);
	foreach_ptr(CompiledTemplate, template, templates)
		review_template(template);
}

/*
 * True if a type's definition has changed since this value of catalog_clock().  Every new table
 * brings types with it, so an invalidation alone says little, and a digest of the definitions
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
 * "since", which is an earlier value of catalog_clock().  This needs a transaction and the historic
 * snapshot.
 */
void
review_templates(uint64 since)
{
	bool code_changed = types_changed_since(since) || catalog_any_function_changed_since(since);
	dlist_iter iter;

	AssertDecoder();
	dlist_foreach(iter, &compiled_tables)
		review_table(dlist_container(CompiledTable, node, iter.cur), code_changed);
}
