/*
 * continuity.c
 *	  Deciding whether a table has kept its rows through a change to its files or partitions.
 *
 * The commands are played on the table's members as they were before the transaction.  The result
 * must be the members that the catalog shows afterwards.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/decoder/continuity.h"

/* What is known of one table that holds rows, and that is or was a member. */
typedef struct Trail
{
	Oid relid;
	Oid file;		/* the last that is known to hold its rows */
	uint64 link;	/* MemberStorage.link before the transaction */
	bool was_there; /* was it a member then? */
	bool is_there;	/* is it one afterwards? */
	bool has_moved; /* has it joined or left a parent? */
	bool had_rows;	/* may it have had rows when it did? */
} Trail;

static Trail *
find_trail(HTAB *trails, Oid relid)
{
	bool found;
	Trail *trail = hash_search(trails, &relid, HASH_ENTER, &found);

	if (!found)
		*trail = (Trail){relid};
	return trail;
}

/* Follow a command that is about a table's storage. */
static void
follow_command(Trail *trail, const Command *command)
{
	if (command->kind == COMMAND_COPIED && trail->file == command_old_file(command))
		trail->file = command_new_file(command);
	else if (command->kind == COMMAND_MOVED)
	{
		/* A member that is empty in a file of unknown origin may have lost its rows unlogged. */
		trail->had_rows |= !OidIsValid(command->object) ||
						   (OidIsValid(trail->file) && trail->file != command->object);
		trail->file = command->object;
		trail->has_moved = true;
	}
}

static bool
has_moved_empty(const Trail *trail)
{
	return trail->has_moved && !trail->had_rows;
}

/* List the virtual columns that have been given another expression, which takes no new file. */
static Bitmapset *
list_redefined(const TableInfo *before, const TableInfo *after)
{
	Bitmapset *columns = NULL;

	if (before->desc == NULL || after->desc == NULL)
		return NULL;
	for (int i = 0; i < Min(before->desc->natts, after->desc->natts); i++)
		if (after->columns[i].virtual_expr != NULL &&
			after->columns[i].digest != before->columns[i].digest)
			columns = bms_add_member(columns, i + 1);
	return columns;
}

/* List the table's columns that have been computed anew in any of its members. */
static Bitmapset *
list_recomputed(HTAB *trails, Oid relid, const CommandList *command_list)
{
	Bitmapset *columns = NULL;

	for (int64 i = 0; command_list != NULL && i < command_list->ncommands; i++)
	{
		const Command *command = &command_list->commands[i];
		const char *name;

		if (command->kind != COMMAND_RECOMPUTED || !find_trail(trails, command->subject)->is_there)
			continue;
		/* A partition's columns have its parent's names.  One that was dropped has none there. */
		name = get_attname(command->subject, (AttrNumber) command->object, true);
		if (name != NULL && get_attnum(relid, name) > 0)
			columns = bms_add_member(columns, get_attnum(relid, name));
	}
	return columns;
}

/*
 * Compare a table's descriptions from before and after a transaction, given its commands or NULL.
 * This needs the catalog as of its commit, and allocates freely in the current memory context.
 */
Discontinuity
continuity_check(const TableInfo *before, const TableInfo *after, const CommandList *command_list)
{
	Discontinuity result = {.columns = list_redefined(before, after)};
	HTAB *trails;

	if (before->storage_digest == after->storage_digest)
		return result;
	trails = HASH_CREATE("pushidx trails", 16, Oid, Trail, CurrentMemoryContext);
	foreach_ptr(const MemberStorage, member, before->storage)
		if (OidIsValid(member->file))
			*find_trail(trails, member->relid) =
				(Trail){member->relid, member->file, member->link, .was_there = true};

	for (int64 i = 0; command_list != NULL && i < command_list->ncommands; i++)
		if (command_is_on_storage(&command_list->commands[i]))
			follow_command(find_trail(trails, command_list->commands[i].subject),
						   &command_list->commands[i]);

	foreach_ptr(const MemberStorage, member, after->storage)
	{
		Trail *trail;

		if (!OidIsValid(member->file))
			continue;
		trail = find_trail(trails, member->relid);
		trail->is_there = true;
		result.rows |=
			trail->file != member->file ||
			!((trail->was_there && trail->link == member->link) || has_moved_empty(trail));
	}
	foreach_hash_entry(Trail, trail, trails)
		result.rows |= trail->was_there && !trail->is_there && !has_moved_empty(trail);

	result.columns = bms_join(result.columns, list_recomputed(trails, after->relid, command_list));
	return result;
}
