/*
 * packed.h
 *		Structs as nested JSON arrays, which is how records and rows' keys are stored.
 *
 * Arrays keep the rows small, and jsonb keeps them portable and readable from SQL.  A format lists
 * the members of a struct in the order of the array's elements.  NULL, zero and an empty list are
 * JSON null, and nulls at an array's end are left out.  So a release can add members at a format's
 * end without converting anything, and must change nothing else.
 */
#ifndef SPHOOK_PACKED_H
#define SPHOOK_PACKED_H

#include "nodes/pg_list.h"
#include "utils/numeric.h"

#include "exec/query.h"

typedef enum PackedKind
{
	PACKED_END,
	PACKED_STRING,
	PACKED_NAME, /* a string that is never NULL */
	PACKED_NUMBER,
	PACKED_INTEGER, /* a bool, an int64, or 32 bits that are not negative */
	PACKED_STRUCT,
	PACKED_LIST /* of pointers to structs */
} PackedKind;

/* A format is an array of these, which ends with {PACKED_END}. */
typedef struct PackedMember
{
	PackedKind kind;
	size_t offset;
	size_t size;					   /* of an integer, or of each struct in a list */
	const struct PackedMember *format; /* of a struct, or of each in a list */
} PackedMember;

/* The comparison is never made.  It has the compiler check the member's type. */
/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-sizeof-expression) */
#define offset_of_typed(type, member, pointer)                                                     \
	(offsetof(type, member) + 0 * sizeof(((type *) 0)->member == (pointer) 0))

#define STRING_MEMBER(type, member) PACKED_STRING, offset_of_typed(type, member, const char *)
#define NAME_MEMBER(type, member) PACKED_NAME, offset_of_typed(type, member, const char *)
#define NUMBER_MEMBER(type, member) PACKED_NUMBER, offset_of_typed(type, member, Numeric)
#define INTEGER_MEMBER(type, member)                                                               \
	PACKED_INTEGER, offsetof(type, member), sizeof(((type *) 0)->member)
#define STRUCT_MEMBER(type, member, format) PACKED_STRUCT, offsetof(type, member), 0, format
#define LIST_MEMBER(type, member, element, format)                                                 \
	PACKED_LIST, offset_of_typed(type, member, List *), sizeof(element), format
/* NOLINTEND(bugprone-macro-parentheses,bugprone-sizeof-expression) */

/* Returns the struct as the value of a jsonb column. */
extern Arg pack(const PackedMember *format, const void *source);

/* Fills in the format's members, which must all be zero.  Raises if the value has another form. */
extern void unpack(const PackedMember *format, Arg content, void *target);

#endif
