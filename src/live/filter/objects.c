/*
 * objects.c
 *	  Storing which objects the names in a durable subscription's filter meant.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/filter/claims.h"
#include "live/filter/objects.h"

#define OBJECT_NOTE "object"

/* A note is a comma-separated list of these parts.  A function's argument types come last. */
enum
{
	PART_KIND,
	PART_SCHEMA,
	PART_NAME,
	PART_ANSWER,
	PART_SCOPE,
	PART_ARGS
};

/* The kinds of premise that are stored, and the words that are stored for them. */
static const char *const kinds[] = {
	[PREMISE_RELATION] = "relation",   [PREMISE_READ_COLUMN] = "column", [PREMISE_TYPE] = "type",
	[PREMISE_COLLATION] = "collation", [PREMISE_FUNCTION] = "function",
};

/* Return a copy of the claims, with a note for each premise on an object that can be renamed. */
List *
objects_add_notes(List *claims, List *premises)
{
	claims = list_copy(claims);
	foreach_ptr(const Premise, premise, premises)
	{
		Question question = premise_question(premise);
		Oid answer = premise->answer;
		StringInfoData note;

		if (question.kind >= lengthof(kinds) || kinds[question.kind] == NULL ||
			(question.kind != PREMISE_READ_COLUMN && catalog_is_builtin(answer)))
			continue;
		initStringInfo(&note);
		appendStringInfo(&note, "%s,%s,%s,%u,%u", kinds[question.kind],
						 quote_identifier(question.schema != NULL ? question.schema : ""),
						 quote_identifier(question.name), answer, question.scope);
		for (int i = 0; i < question.nargs; i++)
			appendStringInfo(&note, ",%u", question.args[i]);
		claims = claims_add_note(claims, OBJECT_NOTE, note.data);
	}
	return claims;
}

/* Parse a note into a question and its answer.  Returns false if the note is damaged. */
static bool
read_note(const char *note, Question *question, Oid *answer)
{
	List *parts;
	Oid *args;

	if (!SplitIdentifierString(pstrdup(note), ',', &parts) || list_length(parts) < PART_ARGS ||
		list_length(parts) > PART_ARGS + FUNC_MAX_ARGS)
		return false;
	*question = (Question){.schema = list_nth(parts, PART_SCHEMA),
						   .name = list_nth(parts, PART_NAME),
						   .scope = atooid(list_nth(parts, PART_SCOPE)),
						   .nargs = list_length(parts) - PART_ARGS};
	if (*question->schema == '\0')
		question->schema = NULL;
	question->args = args = palloc(question->nargs * sizeof(Oid));
	for (int i = 0; i < question->nargs; i++)
		args[i] = atooid(list_nth(parts, PART_ARGS + i));
	*answer = atooid(list_nth(parts, PART_ANSWER));

	for (; question->kind < lengthof(kinds); question->kind++)
		if (kinds[question->kind] != NULL &&
			strcmp(kinds[question->kind], list_nth(parts, PART_KIND)) == 0)
			return true;
	return false;
}

/*
 * Return the stored premises whose names now mean nothing to the current user under the current
 * search path.  The result is for Source.former.
 */
List *
objects_list_vacated(List *claims)
{
	List *premises = NIL;

	foreach_ptr(char, note, claims_list_notes(claims, OBJECT_NOTE))
	{
		Question question;
		Oid answer;

		if (read_note(note, &question, &answer) && premise_ask(&question) == 0)
			premises = premises_add_known(premises, &question, answer);
	}
	return premises;
}

/*
 * Return all the stored premises, for SelectSource.premises.  If the database may have been through
 * pg_upgrade, leave out the kinds of object that get new OIDs there.
 */
List *
objects_list_all(List *claims, bool upgraded)
{
	List *premises = NIL;

	foreach_ptr(char, note, claims_list_notes(claims, OBJECT_NOTE))
	{
		Question question;
		Oid answer;

		if (read_note(note, &question, &answer) &&
			!(upgraded &&
			  (question.kind == PREMISE_FUNCTION || question.kind == PREMISE_COLLATION)))
			premises = premises_add_known(premises, &question, answer);
	}
	return premises;
}

/* Return a copy of the claims without the notes on objects. */
List *
objects_remove_notes(List *claims)
{
	return claims_remove_notes(claims, OBJECT_NOTE);
}
