/*
 * text_search.c
 *	  Text search guards: tsvector @@ tsquery.
 *
 * A guard asks only which lexemes a document has.  Weights and positions are left to the filter, so
 * it makes no difference whether the vector has been stripped of them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "tsearch/ts_type.h"
#include "utils/fmgroids.h"

#include "live/guard/describe.h"
#include "live/guard/formula.h"
#include "live/guard/kinds.h"
#include "live/index/token.h"

/*
 * Return the formula for an item of a query, and set *kind if that needs the tokens of prefixes.
 *
 * A phrase needs both its operands, as an AND does.  A negation needs nothing, and nor does it rule
 * a lexeme out: "!a:B" and "!a <-> b" both match some documents that have "a".
 */
static Formula *
translate(TSQuery query, const QueryItem *item, TokenKind *kind)
{
	Formula *left;
	Formula *right;

	check_stack_depth();
	if (item->type == QI_VAL)
	{
		const QueryOperand *operand = &item->qoperand;
		const char *lexeme = GETOPERAND(query) + operand->distance;

		if (operand->length == 0)
			return NULL;
		if (!operand->prefix)
			return formula_token(token_of_lexeme(lexeme, operand->length));
		*kind = TOKENS_PREFIXES;
		return formula_broad_token(token_of_prefix(lexeme, operand->length));
	}
	if (item->qoperator.oper == OP_NOT)
		return NULL;
	left = translate(query, item + item->qoperator.left, kind);
	right = translate(query, item + 1, kind);
	return item->qoperator.oper == OP_OR ? formula_or(left, right) : formula_and(left, right);
}

/*
 * Recognize @@ between a tsvector and a constant query; see kinds.h.  Where the filter has text in
 * place of the tsvector, sandbox/stable.c has put in the call of to_tsvector().
 */
Cover *
text_search_recognize(Node *clause, const TableInfo *table)
{
	TokenKind kind = TOKENS_LEXEMES;
	Formula *formula;
	ShapePart *part;
	TSQuery query;
	Call call;

	if (!clause_read_call(clause, &call) ||
		call.function != (call.side == 0 ? F_TS_MATCH_VQ : F_TS_MATCH_QV))
		return NULL;
	query = DatumGetTSQuery(call.constant->constvalue);

	/* A query of stop words alone is empty, and matches nothing. */
	if (query->size == 0)
		return cover_never();
	formula = translate(query, GETQUERY(query), &kind);
	part = part_make(call.expr, (ShapePart){PART_TOKENS, .variant = kind});
	return formula_cover(
		formula, part,
		psprintf("%s @@ %s", describe_part(part, table),
				 describe_value(call.constant->consttype, call.constant->constvalue)),
		table);
}
