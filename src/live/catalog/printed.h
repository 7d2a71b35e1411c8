/*
 * printed.h
 *	  Noticing changes in how values of regclass and similar types are printed.
 *
 * Such a value is stored as an OID and printed as a name.  Renaming or dropping the object changes
 * the text, and so can creating an object that shadows it, all with no write to the row.  Nothing
 * says which objects a table's values refer to, so a digest covers every object of the kind that is
 * not temporary.  These functions work under a historic snapshot.
 */
#ifndef PUSHIDX_CATALOG_PRINTED_H
#define PUSHIDX_CATALOG_PRINTED_H

extern uint64 printed_names_digest(Oid type);
extern uint64 printed_path_digest(Oid role);
extern bool printed_names_changed_since(uint64 time);

#endif /* PUSHIDX_CATALOG_PRINTED_H */
