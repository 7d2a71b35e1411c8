/*
 * query_record.c
 *	  Telling a durable channel's writer what it must store about a query besides its events.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/decoder/query_record.h"
#include "live/filter/objects.h"

/*
 * Stage the record that precedes the first rows of a task's newcomers, except for those that are
 * gone.  The query has the run's baseline by now.
 */
void
query_record_loading(const Task *task, const Removal *gone, CommitPosition commit_pos)
{
	const LiveQuery *query = shmem_address(task->query);
	const Baseline *baseline = shmem_address(query->baseline);
	const int64 *newcomers = (const int64 *) shmem_address(task->ids.data) + task->nholders;
	Event event = {EVENT_LOADING, .commit_pos = commit_pos};

	if (!channel_is_durable(live_query_channel(query)) || task->nnewcomers == 0)
		return;
	event.ids = palloc(task->nnewcomers * sizeof(int64));
	for (int i = 0; i < task->nnewcomers; i++)
		if (bsearch(&newcomers[i], gone->ids, gone->nids, sizeof(int64), event_compare_ids) == NULL)
			event.ids[event.nids++] = newcomers[i];
	if (event.nids == 0)
		return;
	event.texts[FIELD_DATA] = (EventText){(const char *) &baseline->shape, sizeof(baseline->shape)};
	queue_stage(&live_query_channel(query)->queue, &event);
}

/* If a run may have found that its text's names mean other objects, stage that for the members. */
void
query_record_names(const Task *task, CommitPosition commit_pos)
{
	const LiveQuery *query = shmem_address(task->query);
	QueryTerms terms = query->terms;
	Event event = {EVENT_RENAMED, .commit_pos = commit_pos};
	StringInfoData ids;
	StringInfoData notes;
	List *premises;

	terms.parts[TERMS_PREMISES] = task->changes.parts[TERMS_PREMISES];
	if (!channel_is_durable(live_query_channel(query)) || task->result != RUN_SUCCEEDED ||
		query->members.count == 0)
		return;
	if (query->is_filter && task->filter.outdating.redefined != 0)
		premises = template_premises(subscription_template(live_query_filter(query)));
	else if (!query->is_filter && DsaPointerIsValid(terms.parts[TERMS_PREMISES]))
		premises = terms_read(&terms).premises;
	else
		return;
	initStringInfo(&ids);
	shared_list_foreach(pointer, &query->members)
	{
		const Subscription *sub = shmem_address(((QueryMember *) shmem_address(pointer))->sub);

		event_add_ids(&ids, &sub->id, 1);
	}
	event.nids = event_sort_ids(&ids);
	event.ids = (int64 *) ids.data;

	initStringInfo(&notes);
	pack_strings(&notes, objects_add_notes(NIL, premises));
	event.texts[FIELD_DATA] = (EventText){notes.data, notes.len};
	queue_stage(&live_query_channel(query)->queue, &event);
}
