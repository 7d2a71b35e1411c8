/*
 * printed.h
 *	  Types whose values print as the names of objects, such as regclass.
 *
 * Renaming or dropping an object changes the text of such values, and so can making one that hides
 * another, all with no write to their rows.  Nothing says which objects a table's values name, so a
 * digest covers all those of the kind that are not temporary.  These work under a historic
 *snapshot.
 */
#ifndef PUSHIDX_CATALOG_PRINTED_H
#define PUSHIDX_CATALOG_PRINTED_H

/* Covers the names that a value of the type can hold.  Zero if it can hold none. */
extern uint64 printed_names_digest(Oid type);

/* Covers which of those names print without their schema for this role. */
extern uint64 printed_path_digest(Oid role);

/* Might a digest that was taken at that time of catalog_clock() have changed? */
extern bool printed_names_changed_since(uint64 time);

#endif /* PUSHIDX_CATALOG_PRINTED_H */
