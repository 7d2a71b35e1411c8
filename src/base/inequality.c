/*
 * inequality.c
 *	  Reading a comparison of floats, such as "distance < radius", whichever way it is written.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/inequality.h"

/*
 * Describe a clause in *inequality.  Returns false unless the clause is <, <=, > or >=, with a
 * float8 on one side and a float4 or float8 on the other.
 */
bool
inequality_read(Node *clause, Inequality *inequality)
{
	Oid function = is_opclause(clause) ? get_opcode(((OpExpr *) clause)->opno) : InvalidOid;
	bool lt = function == F_FLOAT8LT || function == F_FLOAT84LT || function == F_FLOAT48LT;
	bool le = function == F_FLOAT8LE || function == F_FLOAT84LE || function == F_FLOAT48LE;
	bool gt = function == F_FLOAT8GT || function == F_FLOAT84GT || function == F_FLOAT48GT;
	bool ge = function == F_FLOAT8GE || function == F_FLOAT84GE || function == F_FLOAT48GE;

	if (lt || le)
		*inequality = (Inequality){get_leftop(clause), get_rightop(clause), lt};
	else if (gt || ge)
		*inequality = (Inequality){get_rightop(clause), get_leftop(clause), gt};
	return lt || le || gt || ge;
}
