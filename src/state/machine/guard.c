/*
 * guard.c
 *		The trigger that lets a state column move forward only.
 *
 * Its arguments are the column, the machine ('' for an enum's order) and what
 * to do about a backward move.  A sync's guard has its state_map as a fourth.
 * The column goes by name, since its number differs between partitions and
 * after a restore.
 *
 * guard_lifted() lets one of sphook's own statements pass.  That is recorded in
 * this backend only, together with the trigger depth, so that the statement's
 * other triggers gain nothing from it.
 *
 * The server locks a row before it fires any BEFORE trigger.  That takes a WAL record, and two
 * MultiXacts if an earlier subtransaction has updated the row.  So where sphook knows both states
 * beforehand, guards_asked_first() asks the guards then, and the UPDATE need not fire them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "state/machine/guard.h"
#include "state/machine/words.h"
#include "text/compare.h"

#define NOT_LIFTED (-1)

#define PLAIN_GUARD_ARGUMENTS 3
#define SYNC_GUARD_ARGUMENTS 4

/* For each GuardLift, the trigger depth at which those guards let everything pass. */
static int lifted_at[] = {NOT_LIFTED, NOT_LIFTED};

/* The change that the next statement will make, or NULL. */
static const StateChange *coming_change = NULL;

static ExecutorStart_hook_type next_executor_start = NULL;

static int
trigger_depth(void)
{
	return DatumGetInt32(DirectFunctionCall1(pg_trigger_depth, (Datum) 0));
}

void
guard_lifted(GuardLift lift, void (*statement)(void *arg), void *arg)
{
	int outer = lifted_at[lift];

	lifted_at[lift] = trigger_depth() + 1;
	PG_TRY();
	{
		statement(arg);
	}
	PG_FINALLY();
	{
		lifted_at[lift] = outer;
	}
	PG_END_TRY();
}

/* Whether a guard answers a backward move by keeping the old state, rather than with an error. */
static bool
keeps_old_state(const Trigger *guard)
{
	return strcmp(guard->tgargs[2], "keep") == 0;
}

static bool
is_guard(const Trigger *trigger)
{
	return trigger->tgnargs >= PLAIN_GUARD_ARGUMENTS &&
		   get_func_namespace(trigger->tgfoid) == get_namespace_oid("sphook", false) &&
		   strcmp(get_func_name(trigger->tgfoid), "guard_state") == 0;
}

static bool
fires_before_update(const Trigger *trigger)
{
	return TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE,
								TRIGGER_TYPE_UPDATE);
}

bool
triggers_can_alter_update(Relation table)
{
	/* A catalog lookup can rebuild the relcache entry, which frees its TriggerDesc. */
	const TriggerDesc *triggers = CopyTriggerDesc(table->trigdesc);

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (fires_before_update(trigger) && (!is_guard(trigger) || keeps_old_state(trigger)))
			return true;
	}
	return false;
}

bool
table_has_guard(Relation table, const char *column)
{
	const TriggerDesc *triggers = CopyTriggerDesc(table->trigdesc);

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
		if (triggers->triggers[i].tgenabled != TRIGGER_DISABLED &&
			is_guard(&triggers->triggers[i]) &&
			strcmp(triggers->triggers[i].tgargs[0], column) == 0)
			return true;
	return false;
}

static const char *
quoted_state(const char *state)
{
	return state ? psprintf("\"%s\"", state) : "NULL";
}

static void
report_backward_move(Relation table, int column, const StateWords *words, const char *from,
					 const char *to)
{
	const char *unknown = state_of_word(words, to) == UNKNOWN_STATE	  ? to :
						  state_of_word(words, from) == UNKNOWN_STATE ? from :
																		NULL;

	ereport(
		ERROR,
		(errcode(ERRCODE_CHECK_VIOLATION),
		 errmsg("column \"%s\" of \"%s\" cannot move from %s to %s",
				SPI_fname(RelationGetDescr(table), column), RelationGetRelationName(table),
				quoted_state(from), quoted_state(to)),
		 unknown ? errdetail("\"%s\" is not a state of %s.", unknown, words->machine->title) : 0,
		 errhint("States move forward only. To force a change, use sphook_resolve."),
		 errtablecol(table, column)));
}

/* A row may begin in any known state, or a data-only restore would be refused. */
static void
check_insert(Relation table, int column, const StateWords *words, const char *state)
{
	if (words->machine && state_of_word(words, state) == UNKNOWN_STATE)
		ereport(ERROR,
				(errcode(ERRCODE_CHECK_VIOLATION),
				 errmsg("\"%s\" is not a state of %s", state, words->machine->title),
				 errhint("Its states are %s.", describe_words(words)), errtablecol(table, column)));
}

static bool
is_lifted(const Trigger *guard, int depth)
{
	return lifted_at[LIFT_ALL_GUARDS] == depth ||
		   (guard->tgnargs == SYNC_GUARD_ARGUMENTS && lifted_at[LIFT_SYNC_GUARDS] == depth);
}

/* Returns the state_map of a sync's guard, or NULL for a plain guard. */
static Jsonb *
state_map_of(const Trigger *trigger)
{
	if (trigger->tgnargs < SYNC_GUARD_ARGUMENTS)
		return NULL;
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(trigger->tgargs[3])));
}

static const char *
machine_name_of(const Trigger *guard)
{
	return guard->tgargs[1][0] ? guard->tgargs[1] : NULL;
}

static bool
is_forward(const StateWords *words, const char *from, const char *to)
{
	return machine_reaches(words->machine, state_of_word(words, from), state_of_word(words, to));
}

/* Whether the guard would let the change pass.  If it would raise an error, it must fire. */
static bool
would_pass(const Trigger *guard, const StateChange *change)
{
	StateWords words;

	if (strcmp(guard->tgargs[0], change->column) != 0)
		return false;
	if (strings_equal(change->from, change->to) || is_lifted(guard, trigger_depth() + 1))
		return true;
	words = (StateWords){machine_find_for_column(machine_name_of(guard), change->base_type),
						 state_map_of(guard)};
	return words.machine && is_forward(&words, change->from, change->to);
}

/* An ExecutorStart_hook.  The TriggerDesc that it changes is the statement's own copy. */
static void
start_without_guards(QueryDesc *query, int flags)
{
	const StateChange *change = coming_change;
	ResultRelInfo *result;

	coming_change = NULL;
	(next_executor_start ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (change == NULL || query->operation != CMD_UPDATE ||
		list_length(query->estate->es_opened_result_relations) != 1)
		return;
	result = linitial(query->estate->es_opened_result_relations);
	if (RelationGetRelid(result->ri_RelationDesc) != change->relid || result->ri_TrigDesc == NULL)
		return;
	for (int i = 0; i < result->ri_TrigDesc->numtriggers; i++)
	{
		const Trigger *trigger = &result->ri_TrigDesc->triggers[i];

		if (fires_before_update(trigger) &&
			(trigger->tgnargs < PLAIN_GUARD_ARGUMENTS || !would_pass(trigger, change)))
			return;
	}
	result->ri_TrigDesc->trig_update_before_row = false;
}

void
guards_asked_first(const StateChange *change, void (*statement)(void *arg), void *arg)
{
	static bool is_installed = false;

	/* The hook is installed at first use, so that other sessions do not pay for it. */
	if (!is_installed)
	{
		next_executor_start = ExecutorStart_hook;
		ExecutorStart_hook = start_without_guards;
		is_installed = true;
	}
	coming_change = change;
	PG_TRY();
	{
		statement(arg);
	}
	PG_FINALLY();
	{
		coming_change = NULL;
	}
	PG_END_TRY();
}

PG_FUNCTION_INFO_V1(sphook_guard_state);

Datum
sphook_guard_state(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Relation table;
	TupleDesc row_type;
	char **args;
	StateWords words;
	const char *from;
	const char *to;
	int column;
	Datum kept;
	bool kept_null;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_BEFORE(trigger->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event) || TRIGGER_FIRED_BY_DELETE(trigger->tg_event) ||
		trigger->tg_trigger->tgnargs < PLAIN_GUARD_ARGUMENTS)
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("sphook.guard_state() is not installed as a guard"),
						errhint("Install it with sphook_guard.")));

	table = trigger->tg_relation;
	row_type = RelationGetDescr(table);
	args = trigger->tg_trigger->tgargs;
	column = SPI_fnumber(row_type, args[0]);
	if (column <= 0)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("guarded column \"%s\" of \"%s\" does not exist", args[0],
							   RelationGetRelationName(table)),
						errhint("Call sphook_guard with its new name, or sphook_unguard.")));

	from = SPI_getvalue(trigger->tg_trigtuple, row_type, column);
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
	{
		/* A restore may load this table before the machine. */
		words = (StateWords){machine_find(args[1]), state_map_of(trigger->tg_trigger)};
		check_insert(table, column, &words, from);
		return PointerGetDatum(trigger->tg_trigtuple);
	}

	to = SPI_getvalue(trigger->tg_newtuple, row_type, column);
	if (strings_equal(from, to) || is_lifted(trigger->tg_trigger, trigger_depth()))
		return PointerGetDatum(trigger->tg_newtuple);

	words.map = state_map_of(trigger->tg_trigger);
	words.machine = machine_of_column(machine_name_of(trigger->tg_trigger), args[0],
									  SPI_gettypeid(row_type, column));
	if (is_forward(&words, from, to))
		return PointerGetDatum(trigger->tg_newtuple);

	if (!keeps_old_state(trigger->tg_trigger))
		report_backward_move(table, column, &words, from, to);
	kept = heap_getattr(trigger->tg_trigtuple, column, row_type, &kept_null);
	return PointerGetDatum(
		heap_modify_tuple_by_cols(trigger->tg_newtuple, row_type, 1, &column, &kept, &kept_null));
}
