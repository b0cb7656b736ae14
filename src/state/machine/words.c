/*
 * words.c
 *		The words that a state column uses for a machine's states.
 *
 * These functions only compute, from a machine and a state_map that never
 * change.  words.h defines the terms.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "compat.h"
#include "state/machine/words.h"
#include "text/compare.h"

const char *
word_of_state(const StateWords *words, int state)
{
	const char *name;
	JsonbValue word;

	if (state < 0)
		return NULL;
	name = words->machine->states[state];
	if (words->map == NULL ||
		!getKeyJsonValueFromContainer(&words->map->root, name, (int) strlen(name), &word))
		return name;
	return word.type == jbvString ? pnstrdup(word.val.string.val, word.val.string.len) : NULL;
}

int
state_of_word(const StateWords *words, const char *word)
{
	const Machine *machine = words->machine;
	int earliest = UNKNOWN_STATE;

	for (int state = 0; word && words->map && state < machine->nstates; state++)
		if (strings_equal(word_of_state(words, state), word) &&
			(earliest == UNKNOWN_STATE || machine_precedes(machine, state, earliest)))
			earliest = state;
	return earliest != UNKNOWN_STATE ? earliest : machine_state(machine, word);
}

List *
list_words(const StateWords *words)
{
	List *distinct = NIL;

	for (int state = 0; state < words->machine->nstates; state++)
	{
		const char *word = word_of_state(words, state);

		if (word && state_of_word(words, word) == state)
			distinct = lappend(distinct, unconstify(char *, word));
	}
	return distinct;
}

const char *
describe_words(const StateWords *words)
{
	List *known = list_words(words);
	StringInfoData list;

	initStringInfo(&list);
	foreach_ptr (const char, word, known)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", word);
	return list.data;
}

int
known_state_of_word(const StateWords *words, const char *word)
{
	int state = state_of_word(words, word);

	if (state == UNKNOWN_STATE)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("\"%s\" is not a state of %s", word, words->machine->title),
						errhint("Its states are %s.", describe_words(words))));
	return state;
}

bool
word_was_passed(const StateWords *words, int from, const char *word, int to)
{
	int earliest = state_of_word(words, word);
	bool *has_word;

	if (earliest < 0)
		return false;
	has_word = palloc(words->machine->nstates * sizeof(bool));
	for (int state = 0; state < words->machine->nstates; state++)
		has_word[state] = state == earliest || strings_equal(word_of_state(words, state), word);
	return machine_passes(words->machine, from, has_word, to);
}
