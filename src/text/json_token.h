/*
 * json_token.h
 *		Advancing the server's JSON lexer quickly.
 *
 * The lexer goes through a text byte by byte.  Most of a body is indentation, punctuation and
 * strings that have no escape, so those are recognized here, eight bytes at a time, and so are
 * whole members that have a simple value.  Everything else is left to the lexer, and so is every
 * error.
 */
#ifndef SPHOOK_JSON_TOKEN_H
#define SPHOOK_JSON_TOKEN_H

#include "common/jsonapi.h"
#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"

#define EACH_BYTE(byte) (UINT64CONST(0x0101010101010101) * (byte))

/* Returns the next eight bytes, of which the first is the least significant. */
static inline uint64
load_word(const char *at)
{
	uint64 word;

	memcpy(&word, at, sizeof(word));
#ifdef WORDS_BIGENDIAN
	word = pg_bswap64(word);
#endif
	return word;
}

/* The lowest bit that is set lies in the first byte that is below the limit, if there is one. */
static inline uint64
bytes_below(uint64 word, int limit)
{
	return (word - EACH_BYTE(limit)) & ~word & EACH_BYTE(0x80);
}

/* These two may stop early, within eight bytes of the end. */
static inline const char *
past_spaces(const char *at, const char *end)
{
	for (; end - at >= 8; at += 8)
	{
		uint64 others = load_word(at) ^ EACH_BYTE(' ');

		if (others != 0)
			return at + pg_rightmost_one_pos64(others) / 8;
	}
	return at;
}

static inline const char *
past_plain_characters(const char *at, const char *end)
{
	for (; end - at >= 8; at += 8)
	{
		uint64 word = load_word(at);
		uint64 others = bytes_below(word ^ EACH_BYTE('"'), 1) |
						bytes_below(word ^ EACH_BYTE('\\'), 1) | bytes_below(word, ' ');

		if (others != 0)
			return at + pg_rightmost_one_pos64(others) / 8;
	}
	return at;
}

/* Skips what an indented text has before a token.  This too may stop early. */
static inline const char *
past_indentation(const char *at, const char *end)
{
	return at < end && (*at == '\n' || *at == ' ') ? past_spaces(at + 1, end) : at;
}

/* Returns the end of a string that has no escape, or NULL if none is recognized here. */
static inline const char *
past_plain_string(const char *at, const char *end)
{
	if (at >= end || *at != '"')
		return NULL;
	at = past_plain_characters(at + 1, end);
	return at < end && *at == '"' ? at + 1 : NULL;
}

/* The same for such a string, a word or an integer with no sign. */
static inline const char *
past_plain_value(const char *at, const char *end)
{
	if (end - at < 8)
		return NULL;
	if (*at == '"')
		return past_plain_string(at, end);
	if (memcmp(at, "null", 4) == 0 || memcmp(at, "true", 4) == 0)
		return at + 4;
	if (memcmp(at, "false", 5) == 0)
		return at + 5;
	if (*at < '1' || *at > '9')
		return *at == '0' ? at + 1 : NULL;
	while (at < end && *at >= '0' && *at <= '9')
		at++;
	return at;
}

/* A set of lengths, in which a length stands for all that are equal to it modulo 64. */
#define length_bit(length) ((uint64) 1 << ((length) % 64))

/*
 * With the lexer at a comma in an object, moves it to a later comma of that object.  It passes
 * members that have a plain name and a plain value, but none whose name has one of the lengths.
 */
static inline void
json_skip_plain_members(JsonLexContext *lex, uint64 lengths)
{
	const char *end = lex->input + lex->input_length;
	const char *next = lex->token_terminator;

	for (;;)
	{
		const char *name = past_indentation(next, end);
		const char *at = past_plain_string(name, end);

		if (at == NULL || end - at < 2 || *at != ':' || (lengths & length_bit(at - name - 2)))
			break;
		at = past_plain_value(at + 1 + (at[1] == ' '), end);
		if (at == NULL || at == end || *at != ',')
			break;
		next = at + 1;
	}
	lex->token_terminator = unconstify(char *, next);
}

/* Does what json_lex() does for a lexer that keeps no strings, except for counting lines. */
static pg_attribute_always_inline bool
json_next_token(JsonLexContext *lex)
{
	const char *end = lex->input + lex->input_length;
	const char *previous = lex->token_terminator;
	const char *start = past_indentation(previous, end);
	const char *after = past_plain_string(start, end);
	bool is_valid = true;

	lex->token_start = unconstify(char *, start);
	lex->token_terminator = unconstify(char *, after ? after : start + 1);
	if (after)
		lex->token_type = JSON_TOKEN_STRING;
	else if (start < end && *start == ':')
		lex->token_type = JSON_TOKEN_COLON;
	else if (start < end && *start == ',')
		lex->token_type = JSON_TOKEN_COMMA;
	else
	{
		lex->token_terminator = unconstify(char *, start);
		is_valid = json_lex(lex) == JSON_SUCCESS;
	}
	lex->prev_token_terminator = unconstify(char *, previous);
	return is_valid;
}

#endif
