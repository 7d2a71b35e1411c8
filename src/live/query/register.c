/*
 * register.c
 *	  Adding a subscription to a query to the registry.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"

#include "live/query/register.h"
#include "live/subscription/command.h"

/*
 * Add a subscription to a query, as pending, and return it.  The caller has set the request's id,
 * channel, expiry and "admitted".  The command that this adds to the transaction's list activates
 * the subscription at commit, or removes it at abort.
 *
 * The subscription itself belongs to no table and is in no bucket.  Its query's dependencies are.
 */
Subscription *
register_query(SubscriptionRequest *request, const SelectSource *source)
{
	TemplateOptions options = {.initial = true, .kind = TEMPLATE_QUERY, .role = source->role};
	Subscription *sub;

	request->constants = makeStringInfo();
	request->template = template_build(table_describe_cached(InvalidOid),
									   makeBoolConst(false, false), &options, request->constants);
	request->guard = palloc0(sizeof(Guard));
	request->guard->text = "";

	command_list_reserve();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	sub = registry_add(request);
	command_list_add(COMMAND_SUBSCRIBE, sub->id, InvalidDsaPointer);
	member_attach(sub, source);
	LWLockRelease(&database->lock);
	return sub;
}
