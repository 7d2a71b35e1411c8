/*
 * compat.h
 *	  Everything that differs between PostgreSQL 15, 16, 17 and 18.
 */
#ifndef PUSHIDX_BASE_COMPAT_H
#define PUSHIDX_BASE_COMPAT_H

#include "access/genam.h"
#include "catalog/pg_publication.h"
#include "executor/executor.h"
#include "parser/parse_node.h"
#include "replication/reorderbuffer.h"
#include "replication/slot.h"
#include "replication/snapbuild.h"
#include "utils/rel.h"

#if PG_VERSION_NUM < 150000
#error "pushidx needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

/* Add to the blocks that a relation's PgStat_TableStatus counts as fetched and as hit. */
#if PG_VERSION_NUM >= 160000
#define compat_count_buffer_hits(status, hits)                                                     \
	((status)->counts.blocks_fetched += (hits), (status)->counts.blocks_hit += (hits))
#else
#define compat_count_buffer_hits(status, hits)                                                     \
	((status)->t_counts.t_blocks_fetched += (hits), (status)->t_counts.t_blocks_hit += (hits))
#endif

/* May a subtransaction begin in parallel mode, as an EXCEPTION block's does? */
#define COMPAT_PARALLEL_SUBTRANSACTIONS (PG_VERSION_NUM >= 170000)

/* Called with the range table of each statement that is about to run. */
typedef void (*RangeTableHook)(List *rtable);

/* Planning and running statements */
extern void compat_hook_range_tables(RangeTableHook hook);
extern void compat_adopt_range_table(Query *query, ParseState *pstate);
extern void compat_flatten_groups(Query *query);
extern void compat_waive_privileges(ParseNamespaceItem *item);
extern bool compat_join_is_right(JoinType type);
extern void compat_set_transaction_time(TimestampTz time);
extern void compat_executor_run(QueryDesc *query);
extern bool compat_entry_access(PlannedStmt *statement, RangeTblEntry *entry, Oid *role,
								Bitmapset **columns);
extern Bitmapset *compat_entry_columns(Query *query, RangeTblEntry *entry);
extern void compat_move_privileges(Query *from, Query *to, RangeTblEntry *entry);
extern struct config_generic **compat_list_settings(int *count);

/* Expressions */
extern bool compat_is_json_clause(Node *node);
extern bool compat_is_json_query(Node *node);
extern bool compat_is_json_call(Node *node);
extern bool compat_collation_is_c(Oid collation);
extern bool compat_is_zone_abbreviation(const char *lower_case);

/* system_user, which is new in 16 */
extern bool compat_is_system_user(Oid function);
extern const char *compat_get_system_user(void);
extern void compat_set_system_user(const char *name);

/* Privileges */
extern bool compat_owns(Oid catalog, Oid object);
extern bool compat_may_create_databases(void);
extern bool compat_may_use_schema(Oid schema, Oid role);
extern bool compat_may_execute(Oid function, Oid role);

/* Tables */
extern Node *compat_virtual_column(Relation rel, AttrNumber attnum);
extern bool compat_column_is_not_null(Oid relid, AttrNumber attnum);
extern bool compat_publishes_identity(const PublicationDesc *desc);

/* Logical decoding */
extern void compat_create_temporary_slot(const char *name);
extern void compat_acquire_slot(const char *name);
extern bool compat_slot_is_valid(const struct ReplicationSlot *slot);
extern Snapshot compat_builder_snapshot(SnapBuild *builder);
extern HeapTuple compat_old_tuple(ReorderBufferChange *change);
extern HeapTuple compat_new_tuple(ReorderBufferChange *change);
extern bool compat_same_file(const ReorderBufferChange *a, const ReorderBufferChange *b);
extern Oid compat_changed_relid(const ReorderBufferChange *change);

/* Indexes, settings and wait events */
extern void compat_store_plainly(TupleDesc desc, AttrNumber attnum);
extern void compat_reindex(Oid index);
extern void compat_restrict_search_path(void);
extern void compat_vacuum_delay(void);
extern void compat_count_index_search(IndexScanDesc scan);
extern bool compat_setting_was_set(const char *name);
extern uint32 compat_wait_event(const char *name);

/*
 * Loops over a List that declare a variable of the element's type.  PostgreSQL has foreach_ptr()
 * and its kin from version 17 on.  foreach_current_index() works with them, given the variable's
 * name; foreach_delete_current() needs a plain foreach().
 */
#if PG_VERSION_NUM < 170000

typedef struct ElementLoop
{
	const List *list;
	int i;
	bool in_body; /* a "break" leaves this set, which ends the outer loop too */
} ElementLoop;

/* The inner loop runs once for each element.  It is there to declare the variable. */
#define foreach_as(type, var, from, get)                                                           \
	for (ElementLoop var##__state = {(from)};                                                      \
		 !var##__state.in_body && var##__state.i < list_length(var##__state.list);                 \
		 var##__state.i++)                                                                         \
		for (type var = (var##__state.in_body = true, get(var##__state.list, var##__state.i));     \
			 var##__state.in_body; var##__state.in_body = false)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_ptr(type, var, list) foreach_as(type *, var, list, list_nth)
#define foreach_node(type, var, list) foreach_as(type *, var, list, list_nth)
/* NOLINTEND(bugprone-macro-parentheses) */
#define foreach_int(var, list) foreach_as(int, var, list, list_nth_int)
#define foreach_oid(var, list) foreach_as(Oid, var, list, list_nth_oid)

#endif

#endif /* PUSHIDX_BASE_COMPAT_H */
