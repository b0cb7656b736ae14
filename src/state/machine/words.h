/*
 * words.h
 *		The words that a state column uses for a machine's states.
 *
 * A "word" is a value of the application's state column, as text.  A sync's
 * state_map gives states other names in the column: several states may share a
 * word, and a state that is mapped to JSON null has no word.  Any other state's
 * word is its own name, as is every state's in a plain track.
 */
#ifndef SPHOOK_WORDS_H
#define SPHOOK_WORDS_H

#include "utils/jsonb.h"

#include "compat.h"
#include "state/machine/machine.h"

typedef struct StateWords
{
	const Machine *machine;
	Jsonb *map; /* from states to words or JSON null; NULL if there is no map */
} StateWords;

/* The column's word for a state.  NULL for NO_STATE, and for a state that the map drops. */
extern const char *word_of_state(const StateWords *words, int state);

/*
 * Returns the earliest state that has the word, or else the state that has the
 * word as its name.  Returns NO_STATE for NULL, and UNKNOWN_STATE if no state
 * matches.
 */
extern int state_of_word(const StateWords *words, const char *word);

/* Like state_of_word(), but raises an error if no state matches. */
extern int known_state_of_word(const StateWords *words, const char *word);

/* Returns the distinct words of all states, as a List of C strings. */
extern List *list_words(const StateWords *words);

/* Returns the distinct words separated by commas, for an error message. */
extern const char *describe_words(const StateWords *words);

/* Whether a row that went from one state to another must have had the word on the way. */
extern bool word_was_passed(const StateWords *words, int from, const char *word, int to);

#endif
