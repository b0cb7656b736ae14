/*
 * json_scan.c
 *		Reads a few values from a JSON body in one pass, without building jsonb.
 *
 * The server's lexer supplies the tokens, but its parser recurses on the input.
 * Here only following a path recurses, so the depth is at most MAX_PATH_STEPS;
 * everything else is skipped by a loop.
 *
 * The functions that scan return false as soon as the text proves not to be JSON.
 * Each starts at the first token of its value, and on success leaves the lexer at
 * the token after that value.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/json.h"

#include "compat.h"
#include "text/json_scan.h"
#include "text/json_token.h"
#include "text/text.h"

#define MAX_INDEX_DIGITS 9
#define NOT_AN_INDEX PG_INT32_MIN
#define UNICODE_ESCAPE_LENGTH 6

/* One step of a path.  It matches an object's member by name, and an array's element by index. */
typedef struct PathStep
{
	Slice name;
	int index; /* negative counts from the end; NOT_AN_INDEX if the name is no integer */
} PathStep;

struct BodyPath
{
	int nsteps;
	PathStep steps[FLEXIBLE_ARRAY_MEMBER];
};

/* A set of a scan's paths, with one bit for each. */
typedef uint64 PathSet;

#define PATHS_PER_PASS 64
#define path_bit(i) ((PathSet) 1 << (i))
#define for_each_path(i, set)                                                                      \
	for (PathSet rest_ = (set), (i); rest_ && ((i) = pg_rightmost_one_pos64(rest_), true);         \
		 rest_ &= rest_ - 1)

typedef struct JsonScan
{
	JsonLexContext *lex;
	BodyPath *const *paths;
	Slice *spans;

	/* For skip_value(): a bit for each open container, set if it is an object. */
	uint64 *nesting;
	size_t nesting_words;
} JsonScan;

static bool scan_value(JsonScan *scan, PathSet paths, int depth);

static int
index_of_step(Slice name)
{
	bool negative = slice_skip(&name, slice_of("-"));
	int index = 0;

	if (!slice_is_digits(name) || name.len > MAX_INDEX_DIGITS)
		return NOT_AN_INDEX;
	for (size_t i = 0; i < name.len; i++)
		index = index * 10 + (name.data[i] - '0');
	return negative ? -index : index;
}

BodyPath *
body_path_parse(const char *text)
{
	Slice rest = slice_to_utf8(slice_of(text));
	PathStep steps[MAX_PATH_STEPS];
	int nsteps = 0;
	char *out;
	const char *start;
	BodyPath *path;

	/*
	 * A path in JSONPath's notation would silently match nothing, so "$." and
	 * the characters []{}* are refused.  A backslash escapes the next character.
	 */
	if (rest.len == 0 || strncmp(text, "$.", 2) == 0)
		return NULL;
	start = out = palloc(rest.len);
	for (size_t i = 0; i <= rest.len; i++)
	{
		if (i == rest.len || rest.data[i] == '.')
		{
			Slice name = {start, out - start};

			if (name.len == 0 || slice_trim(name).len != name.len || nsteps == MAX_PATH_STEPS)
				return NULL;
			steps[nsteps++] = (PathStep){name, index_of_step(name)};
			start = out;
		}
		else if (strchr("[]{}*", rest.data[i]) || (rest.data[i] == '\\' && ++i == rest.len))
			return NULL;
		else
			*out++ = rest.data[i];
	}
	path = palloc(offsetof(BodyPath, steps) + nsteps * sizeof(PathStep));
	path->nsteps = nsteps;
	memcpy(path->steps, steps, nsteps * sizeof(PathStep));
	return path;
}

BodyPath *
body_path_root(void)
{
	return palloc0(sizeof(BodyPath));
}

static bool
starts_with(const BodyPath *path, const BodyPath *prefix)
{
	Assert(path->nsteps >= prefix->nsteps);
	for (int i = 0; i < prefix->nsteps; i++)
		if (!slice_equal(path->steps[i].name, prefix->steps[i].name))
			return false;
	return true;
}

bool
body_path_equal(const BodyPath *a, const BodyPath *b)
{
	return a == b || (a->nsteps == b->nsteps && starts_with(a, b));
}

bool
body_path_is_inside(const BodyPath *path, const BodyPath *prefix)
{
	return path->nsteps > prefix->nsteps && starts_with(path, prefix);
}

/*
 * Only objects are built, since a step that looks like an array's index also
 * matches a member of that name.
 */
Slice
json_nest(const BodyPath *path, Slice value)
{
	StringInfoData json;

	initStringInfo(&json);
	for (int i = 0; i < path->nsteps; i++)
	{
		appendStringInfoChar(&json, '{');
		escape_json(&json, pnstrdup(path->steps[i].name.data, path->steps[i].name.len));
		appendStringInfoString(&json, ": ");
	}
	appendBinaryStringInfo(&json, value.data, (int) value.len);
	for (int i = 0; i < path->nsteps; i++)
		appendStringInfoChar(&json, '}');
	return (Slice){json.data, json.len};
}

/* Reads an escape of the form \uXXXX at the start of the text.  Returns false if there is none. */
static bool
read_code_unit(Slice text, pg_wchar *unit)
{
	char digits[5] = {0};

	if (text.len < UNICODE_ESCAPE_LENGTH || text.data[0] != '\\' || text.data[1] != 'u')
		return false;
	memcpy(digits, text.data + 2, 4);
	*unit = (pg_wchar) strtoul(digits, NULL, 16);
	return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

int
json_read_escape(Slice text, pg_wchar *c)
{
	static const char letters[] = "\"\\/bfnrt";
	const char *letter;
	pg_wchar low;

	if (read_code_unit(text, c))
	{
		if (!is_utf16_surrogate_first(*c) ||
			!read_code_unit(slice_from(text, UNICODE_ESCAPE_LENGTH), &low) ||
			!is_utf16_surrogate_second(low))
			return UNICODE_ESCAPE_LENGTH;
		*c = surrogate_pair_to_codepoint(*c, low);
		return 2 * UNICODE_ESCAPE_LENGTH;
	}
	if (text.len < 2 || text.data[0] != '\\' || text.data[1] == '\0' ||
		(letter = strchr(letters, text.data[1])) == NULL)
		return 0;
	*c = (pg_wchar) "\"\\/\b\f\n\r\t"[letter - letters];
	return 2;
}

/*
 * Decodes the escapes in a JSON string's content.  A string that has none is
 * returned without a copy.  A lone surrogate becomes invalid UTF-8, so that
 * different strings stay different.
 */
static Slice
unescape(Slice string)
{
	const char *in = string.data;
	const char *end = in + string.len;
	char *result;
	char *out;

	if (memchr(in, '\\', string.len) == NULL)
		return string;
	result = out = palloc(string.len);
	while (in < end)
	{
		pg_wchar c;
		int length = *in == '\\' ? json_read_escape((Slice){in, end - in}, &c) : 0;

		if (length == 0)
			*out++ = *in++;
		else
			out += pg_utf_mblen(unicode_to_utf8(c, (unsigned char *) out));
		in += length;
	}
	return (Slice){result, out - result};
}

Slice
json_scalar(Slice span)
{
	if (span.data == NULL || strchr("{[n", span.data[0]))
		return NO_SLICE;
	return span.data[0] == '"' ? unescape((Slice){span.data + 1, span.len - 2}) : span;
}

static pg_attribute_always_inline bool
next_token(JsonScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	return json_next_token(scan->lex);
}

static inline bool
at_token(const JsonScan *scan, JsonTokenType token)
{
	return scan->lex->token_type == token;
}

/* Consumes the current token if it is of this type. */
static pg_attribute_always_inline bool
accept_token(JsonScan *scan, JsonTokenType token)
{
	return at_token(scan, token) && next_token(scan);
}

/* Returns the text from start to the end of the last token that was consumed. */
static Slice
text_since(const JsonScan *scan, const char *start)
{
	return (Slice){start, scan->lex->prev_token_terminator - start};
}

static bool
begin_scan(JsonScan *scan, Slice json)
{
	json = slice_without_mark(json);

	/* A single-byte encoding stops the lexer from looking past a bad final byte. */
	scan->lex = make_json_lexer(json.data ? json.data : "", json.len, PG_SQL_ASCII);
	scan->nesting_words = 1;
	scan->nesting = palloc0(sizeof(uint64));
	return next_token(scan);
}

static void
end_scan(JsonScan *scan)
{
	pfree(scan->lex);
	pfree(scan->nesting);
}

/* Records whether the container that opens at this depth is an object or an array. */
static void
push_container(JsonScan *scan, size_t depth, bool is_object)
{
	size_t word = depth / 64;
	uint64 bit = (uint64) 1 << (depth % 64);

	if (word == scan->nesting_words)
	{
		scan->nesting_words *= 2;
		scan->nesting = repalloc(scan->nesting, scan->nesting_words * sizeof(uint64));
	}
	scan->nesting[word] = (bit == 1 ? 0 : scan->nesting[word] & (bit - 1)) | (is_object ? bit : 0);
}

/* Whether the innermost of depth open containers is an object. */
static inline bool
in_object(const JsonScan *scan, size_t depth)
{
	Assert(depth > 0);
	return (scan->nesting[(depth - 1) / 64] >> ((depth - 1) % 64)) & 1;
}

static inline JsonTokenType
closing_token(bool is_object)
{
	return is_object ? JSON_TOKEN_OBJECT_END : JSON_TOKEN_ARRAY_END;
}

static inline bool
at_scalar(const JsonScan *scan)
{
	return at_token(scan, JSON_TOKEN_STRING) || at_token(scan, JSON_TOKEN_NUMBER) ||
		   at_token(scan, JSON_TOKEN_TRUE) || at_token(scan, JSON_TOKEN_FALSE) ||
		   at_token(scan, JSON_TOKEN_NULL);
}

/* Consumes one value of any depth, checking its syntax, without recursion. */
static bool
skip_value(JsonScan *scan)
{
	size_t depth = 0;

	for (;;)
	{
		bool is_object = at_token(scan, JSON_TOKEN_OBJECT_START);
		bool opens = is_object || at_token(scan, JSON_TOKEN_ARRAY_START);

		if (!(opens || at_scalar(scan)) || !next_token(scan))
			return false;
		if (opens)
			push_container(scan, depth++, is_object);

		/* After a scalar, or in an empty container, close every container that ends here. */
		if (!opens || at_token(scan, closing_token(is_object)))
		{
			for (; depth > 0 && at_token(scan, closing_token(in_object(scan, depth))); depth--)
				if (!next_token(scan))
					return false;
			if (depth == 0)
				return true;
			if (!at_token(scan, JSON_TOKEN_COMMA))
				return false;
			if (in_object(scan, depth))
				json_skip_plain_members(scan->lex, 0);
			if (!next_token(scan))
				return false;
		}
		if (in_object(scan, depth) &&
			!(accept_token(scan, JSON_TOKEN_STRING) && accept_token(scan, JSON_TOKEN_COLON)))
			return false;
	}
}

/*
 * Returns the paths whose next step is the current token, which is a member's name.
 * "lengths" has the lengths of those steps, which rules out most members at once.
 */
static inline PathSet
paths_through_member(const JsonScan *scan, PathSet paths, int depth, uint64 lengths)
{
	const JsonLexContext *lex = scan->lex;
	Slice raw = {lex->token_start + 1, lex->token_terminator - lex->token_start - 2};
	Slice name = unescape(raw);
	PathSet matching = 0;

	for_each_path(i, lengths & length_bit(name.len) ? paths : 0)
	{
		if (slice_equal(name, scan->paths[i]->steps[depth].name))
			matching |= path_bit(i);
	}
	if (name.data != raw.data)
		pfree(unconstify(char *, name.data));
	return matching;
}

/* scan_value(), with a short way for a scalar that no path leads to.  Most values are such. */
static inline bool
scan_child(JsonScan *scan, PathSet paths, int depth)
{
	return paths == 0 && at_scalar(scan) ? next_token(scan) : scan_value(scan, paths, depth);
}

/* Consumes an object, following the paths into its members. */
static bool
scan_members(JsonScan *scan, PathSet paths, int depth)
{
	uint64 lengths = 0;

	for_each_path(i, paths)
	{
		lengths |= length_bit(scan->paths[i]->steps[depth].name.len);
	}
	if (!next_token(scan))
		return false;
	if (at_token(scan, JSON_TOKEN_OBJECT_END))
		return next_token(scan);
	for (;;)
	{
		PathSet matching;

		if (!at_token(scan, JSON_TOKEN_STRING))
			return false;
		matching = paths_through_member(scan, paths, depth, lengths);
		if (!next_token(scan) || !accept_token(scan, JSON_TOKEN_COLON) ||
			!scan_child(scan, matching, depth + 1))
			return false;
		if (!at_token(scan, JSON_TOKEN_COMMA))
			return accept_token(scan, JSON_TOKEN_OBJECT_END);
		json_skip_plain_members(scan->lex, lengths);
		if (!next_token(scan))
			return false;
	}
}

/*
 * Consumes an array, following the paths into its elements.  The elements are
 * numbered from *index, which is left one past the last.
 */
static bool
scan_elements(JsonScan *scan, PathSet paths, int depth, int *index)
{
	if (!next_token(scan))
		return false;
	if (at_token(scan, JSON_TOKEN_ARRAY_END))
		return next_token(scan);
	for (;;)
	{
		PathSet matching = 0;

		for_each_path(i, paths)
		{
			if (scan->paths[i]->steps[depth].index == *index)
				matching |= path_bit(i);
		}
		++*index;
		if (!scan_child(scan, matching, depth + 1))
			return false;
		if (!at_token(scan, JSON_TOKEN_COMMA))
			return accept_token(scan, JSON_TOKEN_ARRAY_END);
		if (!next_token(scan))
			return false;
	}
}

/*
 * Consumes an array.  A negative index needs the array's length, so if any path
 * has one, the lexer is rewound and the array is read again with its elements
 * numbered from minus that length.
 */
static bool
scan_array(JsonScan *scan, PathSet paths, int depth)
{
	JsonLexContext start = *scan->lex;
	PathSet from_end = 0;
	int index = 0;

	for_each_path(i, paths)
	{
		int step = scan->paths[i]->steps[depth].index;

		if (step < 0 && step != NOT_AN_INDEX)
			from_end |= path_bit(i);
	}
	if (!scan_elements(scan, paths, depth, &index))
		return false;
	if (from_end == 0)
		return true;
	*scan->lex = start;
	index = -index;
	return scan_elements(scan, from_end, depth, &index);
}

/*
 * Consumes one value, which the paths have reached in depth steps, and records
 * its span for the paths that end here.
 */
static bool
scan_value(JsonScan *scan, PathSet paths, int depth)
{
	const char *start = scan->lex->token_start;
	PathSet deeper = 0;
	bool valid;

	Assert(paths == 0 || depth <= MAX_PATH_STEPS);
	for_each_path(i, paths)
	{
		/* Forget what an earlier member of the same name held. */
		scan->spans[i] = NO_SLICE;
		if (scan->paths[i]->nsteps > depth)
			deeper |= path_bit(i);
	}
	if (deeper && at_token(scan, JSON_TOKEN_OBJECT_START))
		valid = scan_members(scan, deeper, depth);
	else if (deeper && at_token(scan, JSON_TOKEN_ARRAY_START))
		valid = scan_array(scan, deeper, depth);
	else
		valid = skip_value(scan);
	if (!valid)
		return false;

	for_each_path(i, paths & ~deeper)
	{
		scan->spans[i] = text_since(scan, start);
	}
	return true;
}

void
json_locate(Slice json, BodyPath *const *paths, int npaths, Slice *spans)
{
	for (int first = 0; first < npaths; first += PATHS_PER_PASS)
	{
		int count = Min(npaths - first, PATHS_PER_PASS);
		JsonScan scan = {.paths = paths + first, .spans = spans + first};
		PathSet wanted = 0;

		for (int i = 0; i < count; i++)
		{
			scan.spans[i] = NO_SLICE;
			if (scan.paths[i])
				wanted |= path_bit(i);
		}
		if (wanted == 0)
			continue;
		if (!(begin_scan(&scan, json) && scan_value(&scan, wanted, 0) &&
			  at_token(&scan, JSON_TOKEN_END)))
			memset(scan.spans, 0, count * sizeof(Slice));
		end_scan(&scan);
	}
}

bool
json_is_valid(Slice json)
{
	JsonScan scan = {0};
	bool valid = begin_scan(&scan, json) && skip_value(&scan) && at_token(&scan, JSON_TOKEN_END);

	end_scan(&scan);
	return valid;
}

void
json_scan(Slice json, BodyPath *const *paths, int npaths, Slice *values)
{
	json_locate(json, paths, npaths, values);
	for (int i = 0; i < npaths; i++)
		values[i] = json_scalar(values[i]);
}

int
json_elements(Slice json, int max, Slice **elements)
{
	JsonScan scan = {0};
	int room = 8;
	int count = 0;
	bool valid = begin_scan(&scan, json) && accept_token(&scan, JSON_TOKEN_ARRAY_START);

	*elements = palloc(room * sizeof(Slice));
	while (valid && count <= max)
	{
		const char *start = scan.lex->token_start;

		if (!(valid = skip_value(&scan)))
			break;
		if (count == room)
			*elements = repalloc(*elements, (room *= 2) * sizeof(Slice));
		(*elements)[count++] = text_since(&scan, start);
		if (!at_token(&scan, JSON_TOKEN_COMMA))
		{
			valid = accept_token(&scan, JSON_TOKEN_ARRAY_END) && at_token(&scan, JSON_TOKEN_END);
			break;
		}
		valid = next_token(&scan);
	}
	end_scan(&scan);
	return count > max ? -1 : valid ? count : 0;
}
