/*
 * target_write.c
 *		Changing one row of the application's table, and asking its condition.
 *
 * All of this is SQL, so that the table's triggers, constraints and policies
 * apply.  They can also skip or alter a change, so each write checks what the
 * table took, unless the table has nothing that could alter the state.
 *
 * The caller must be inside target_run().
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "jobs/event_row.h"
#include "state/machine/guard.h"
#include "state/table/target_row.h"
#include "state/table/target_sql.h"
#include "text/compare.h"

static void
report_refusal(const Target *target, const char *word)
{
	const char *table = target->layout->quoted_name;

	ereport(ERROR,
			(errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
			 word ? errmsg("%s did not take the state \"%s\"", table, word) :
					errmsg("%s did not take the change", table),
			 errhint("Look for a trigger, guard or policy that skips or alters the change.")));
}

/* An INSERT or UPDATE with its arguments, and the number of rows that it wrote. */
typedef struct Write
{
	Layout *layout;
	TargetStatement statement;
	Arg args[FIRST_COPIED_COLUMN + MAX_COPIED_COLUMNS + 1];
	int nargs;
	uint64 rows;
	StateChange change; /* its column is NULL unless the guards can be asked first */
} Write;

/* Sets up a write whose arguments are the key, and then the columns' values in layout order. */
static void
prepare_write(Write *write, const Target *target, StatementKind kind, ColumnSet columns,
			  const char *word, const Arg *values)
{
	Layout *layout = target->layout;
	const Column *state = &layout->columns[STATE_COLUMN];
	bool sets_state = (columns & column_bit(STATE_COLUMN)) != 0;
	bool is_certain = kind == STATEMENT_UPDATE_VERSION && probe_trusts_update(layout);

	Assert((columns & column_bit(KEY_COLUMN)) == 0);
	write->layout = layout;
	write->statement = (TargetStatement){kind, columns};
	write->statement.returns_state = sets_state && !is_certain;
	write->change = (StateChange){layout->relid, is_certain ? target->track->state_column : NULL,
								  state->base_type, target->word, sets_state ? word : target->word};
	write->nargs = 0;
	write->args[write->nargs++] = target->key_value;
	if (sets_state)
		write->args[write->nargs++] = column_parse(&layout->columns[STATE_COLUMN], word);
	for (int i = FIRST_COPIED_COLUMN; i < FIRST_COPIED_COLUMN + layout->ncopied; i++)
		if (columns & column_bit(i))
			write->args[write->nargs++] = values[i];
}

static void
run_write(void *arg)
{
	Write *write = arg;

	write->rows = run_on_target(write->layout, write->statement, write->args, write->nargs);
}

static void
run_update(void *arg)
{
	Write *write = arg;

	if (write->change.column)
		guards_asked_first(&write->change, run_write, write);
	else
		run_write(write);
}

/* Runs an update, and returns false if it found no row.  The target then shows the new values. */
static bool
update_row(Target *target, Write *write, const char *word)
{
	ColumnSet columns = write->statement.columns;
	int next = 1;

	/* States may share a word, so a sync's guard could mistake this move for a backward one. */
	if (target->layout->has_sync)
		guard_lifted(LIFT_SYNC_GUARDS, run_update, write);
	else
		run_update(write);
	if (!target_is_one_row(target, write->rows))
		return false;

	if (write->statement.returns_state)
	{
		Arg written;

		written.value = result_datum(SPI_tuptable, 0, 0, &written.isnull);
		if (!column_values_equal(&target->layout->columns[STATE_COLUMN], written, write->args[1]))
			report_refusal(target, word);
	}
	if (columns & column_bit(STATE_COLUMN))
		target->word = word;
	for (int i = STATE_COLUMN; i < FIRST_COPIED_COLUMN + target->layout->ncopied; i++)
		if (columns & column_bit(i))
			target->values[i] = write->args[next++];
	return true;
}

void
target_update(Target *target, ColumnSet columns, const char *word, const Arg *values)
{
	Write write;

	Assert(target->found && !target->is_peeked && columns != 0);
	prepare_write(&write, target, STATEMENT_UPDATE, columns, word, values);
	if (!update_row(target, &write, word))
		report_refusal(target, columns & column_bit(STATE_COLUMN) ? word : NULL);
}

/*
 * Not locking first saves more than the lock.  A row that a transaction locks and
 * then updates stays locked, and its next update there needs a MultiXact.
 */
bool
target_try_update(Target *target, ColumnSet columns, const char *word, const Arg *values)
{
	bool was_peeked = target->is_peeked;
	Write write;

	Assert(target->found);
	target->is_peeked = false;
	if (columns == 0)
		return was_peeked && probe_lock_version(target->layout, target->version);

	prepare_write(&write, target, was_peeked ? STATEMENT_UPDATE_VERSION : STATEMENT_TRY_MOVE,
				  columns, word, values);
	if (was_peeked)
	{
		write.args[0] = arg_datum(TIDOID, PointerGetDatum(&target->version.tid));
		write.args[write.nargs++] = arg_datum(XIDOID, TransactionIdGetDatum(target->version.xmin));
	}
	else
	{
		Assert(columns == column_bit(STATE_COLUMN) && target->word != NULL);
		write.args[write.nargs++] = target->values[STATE_COLUMN];
	}
	if (!update_row(target, &write, word))
		return false;
	if (was_peeked)
		probe_note_update(target->layout, target->version);
	return true;
}

bool
target_insert(Target *target, ColumnSet columns, const char *word, const Arg *values)
{
	Write write;

	Assert((word != NULL) == ((columns & column_bit(STATE_COLUMN)) != 0));
	prepare_write(&write, target, STATEMENT_INSERT, columns, word, values);
	run_write(&write);
	if (!target_lock(target) || (write.rows > 0 && word && !strings_equal(target->word, word)))
		report_refusal(target, word);
	return write.rows > 0;
}

bool
target_is_guarded(const Target *target)
{
	Relation table = table_open(target->layout->relid, NoLock);
	bool is_guarded = table_has_guard(table, target->track->state_column);

	table_close(table, NoLock);
	return is_guarded;
}

/* The owner of the function that the condition's name now leads to, or InvalidOid. */
static Oid
condition_owner(const Target *target)
{
	Oid types[] = {event_row_type(), get_rel_type_id(target->layout->relid)};
	HeapTuple tuple = NULL;
	List *name;
	Oid owner;

	if (SplitIdentifierString(pstrdup(target->track->condition), '.', &name) &&
		list_length(name) == 2)
		tuple = SearchSysCache3(PROCNAMEARGSNSP, CStringGetDatum(lsecond(name)),
								PointerGetDatum(buildoidvector(types, lengthof(types))),
								ObjectIdGetDatum(get_namespace_oid(linitial(name), true)));
	if (tuple == NULL)
		return InvalidOid;
	owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;
	ReleaseSysCache(tuple);
	return owner;
}

/*
 * A condition runs as the table's owner.  So if its name has passed to a function of another
 * role, that function must not be called, unless the table's owner made it.
 */
const char *
target_condition_problem(const Target *target)
{
	const Track *track = target->track;
	Oid owner = track->condition ? condition_owner(target) : InvalidOid;

	if (track->condition == NULL || owner == target->owner ||
		(OidIsValid(owner) &&
		 strings_equal(GetUserNameFromId(owner, true), track->condition_owner)))
		return NULL;
	return psprintf("condition %s, which track \"%s\" uses, %s", track->condition, track->name,
					OidIsValid(owner) ? "has a new owner" : "does not exist");
}

/*
 * The row is fetched by a statement of its own.  If one statement did both, Citus
 * would run the condition on a worker, which lacks the coordinator's tables.
 */
bool
target_meets_condition(Target *target, Arg event)
{
	Layout *layout = target->layout;
	TargetStatement condition = {STATEMENT_CONDITION, 0, target->track->condition};
	bool isnull = true;
	Datum verdict = (Datum) 0;
	const char *problem = target_condition_problem(target);
	Arg row;

	if (problem)
		ereport(ERROR,
				(errcode(OidIsValid(condition_owner(target)) ? ERRCODE_INSUFFICIENT_PRIVILEGE :
															   ERRCODE_UNDEFINED_FUNCTION),
				 errmsg("%s", problem),
				 errhint("Create the function again, or call %s again.",
						 registering_function(target->track))));
	if (run_on_target(layout, (TargetStatement){STATEMENT_WHOLE_ROW}, &target->key_value, 1) != 1)
		return false;
	row = arg_datum(SPI_gettypeid(SPI_tuptable->tupdesc, 1), result_value(SPI_tuptable, 0, 0));
	if (run_on_target(layout, condition, ARGS(event, row)) == 1 &&
		SPI_gettypeid(SPI_tuptable->tupdesc, 1) == BOOLOID)
		verdict = result_datum(SPI_tuptable, 0, 0, &isnull);
	return !isnull && DatumGetBool(verdict);
}
