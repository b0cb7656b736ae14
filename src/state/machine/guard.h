/*
 * guard.h
 *		The trigger that lets a state column move forward only.
 */
#ifndef SPHOOK_GUARD_H
#define SPHOOK_GUARD_H

#include "utils/relcache.h"

typedef enum GuardLift
{
	LIFT_SYNC_GUARDS, /* only those that a sync installed */
	LIFT_ALL_GUARDS
} GuardLift;

/*
 * Runs a statement whose own rows may move in any direction.  Rows that its
 * triggers go on to change stay guarded.
 */
extern void guard_lifted(GuardLift lift, void (*statement)(void *arg), void *arg);

/* What an UPDATE will do to one row's state column. */
typedef struct StateChange
{
	Oid relid;
	const char *column;
	Oid base_type;
	const char *from;
	const char *to;
} StateChange;

/*
 * Runs an UPDATE that makes this change or none, on a table for which triggers_can_alter_update()
 * is false.  If the table's guards would all let the change pass, they are not fired.
 */
extern void guards_asked_first(const StateChange *change, void (*statement)(void *arg), void *arg);

/*
 * Whether the table has a trigger that could make an UPDATE store other values than
 * it sets.  That is any BEFORE trigger, except a guard that raises an error.
 */
extern bool triggers_can_alter_update(Relation table);

extern bool table_has_guard(Relation table, const char *column);

#endif
