/*
 * row_jobs.c
 *		The jobs that follow from a change to a tracked row, or to its records.
 *
 * A subscription of sphook_on_state() sees every track of its column.  It makes at most one
 * job for a row, ever, which the primary key of sphook.state_job_key enforces.  Subscriptions
 * that do one thing for several tracks share their entries there, and the track that applies
 * the event runs its own.
 *
 * A subscription of sphook_on_change() to a sync sees the changes that any track makes in
 * the same column, and one to a plain track sees only that track's.
 *
 * Jobs are enqueued in the transaction that changed the row or its records.
 */
#include "postgres.h"

#include "compat.h"
#include "jobs/enqueue.h"
#include "state/row/row_jobs.h"
#include "store/own_table.h"
#include "text/compare.h"

/*
 * Appended to the track's name in sphook.state_job_key when the key there is the
 * row's primary key.  No track's own name can end in a tab.
 */
#define BY_PRIMARY_KEY "\t"

static OwnTable job_keys = {"state_job_key", "subscription, track, key",
							"subscription, track, key"};

/* A subscription that sees the row, and the track that it was made on. */
typedef struct Subscriber
{
	const Subscription *subscription;
	const char *track;
	const char *key_column;
} Subscriber;

static bool
shares_jobs_with_any(const Subscription *subscription, const List *others)
{
	ListCell *cell;

	foreach (cell, others)
		if (strings_equal(((Subscription *) lfirst(cell))->once_name, subscription->once_name))
			return true;
	return false;
}

static List *
add_subscriber(List *subscribers, const Subscription *subscription, const char *track,
			   const char *key_column)
{
	Subscriber *subscriber = palloc(sizeof(Subscriber));

	*subscriber = (Subscriber){subscription, track, key_column};
	return lappend(subscribers, subscriber);
}

/* Of other tracks' subscriptions that share their jobs, only the first is listed. */
static List *
subscribers_of(const Target *row)
{
	const Track *track = row->track;
	const List *own = subscriptions_of_track(track->name);
	List *subscribers = NIL;
	ListCell *cell;

	foreach (cell, own)
		subscribers = add_subscriber(subscribers, lfirst(cell), track->name, track->key_column);
	foreach_ptr (const SubscribedTrack, other, row->layout->table->subscribed)
	{
		const List *theirs = NIL;

		/* Syncs that have no state column see each other only if they have the same machine. */
		if (strcmp(other->name, track->name) != 0 &&
			strings_equal(other->use.state_column, track->state_column) &&
			(track->state_column || layout_is_sibling(row->layout, &other->use)))
			theirs = subscriptions_of_track(other->name);
		foreach_ptr (const Subscription, subscription, theirs)
			if (subscription->on_change ?
					other->use.is_sync :
					subscription->is_first_to_share && !shares_jobs_with_any(subscription, own))
				subscribers =
					add_subscriber(subscribers, subscription, other->name, other->use.key_column);
	}
	return subscribers;
}

/* Whether a row that came from one state to another is at the word, or must have passed it. */
static bool
is_at_or_past(const StateWords *words, int from, const char *word, int to)
{
	return to >= 0 && (word_was_passed(words, NO_STATE, word, to) ||
					   (from >= 0 && from != to && word_was_passed(words, from, word, to)));
}

/* Whether the word is that of a state on which goods may be handed over. */
static bool
promises_money(const StateWords *words, const char *word)
{
	static const char *const states[] = {"authorized", "paid", "dispute_won"};

	for (int i = 0; i < lengthof(states); i++)
		if (strcmp(word, states[i]) == 0 ||
			strings_equal(word, word_of_state(words, machine_state(words->machine, states[i]))))
			return true;
	return false;
}

/*
 * Whether both the records and the row have got to the subscription's word.
 *
 * The word is read with the state_map of the track that gave the state, wherever that map
 * knows it.  For example, one sync may map "authorized" to "paid".  Its subscription to
 * "paid" must not fire when another sync moves a row to "authorized".
 */
static bool
has_reached(const Subscriber *subscriber, const Target *row, const RowChange *change)
{
	const char *word = subscriber->subscription->state;
	StateWords words = change->words;

	if (change->reached < 0)
		return false;
	if (state_of_word(&words, word) == UNKNOWN_STATE)
	{
		const Track *subscribed = track_find(subscriber->track);

		if (subscribed && strings_equal(subscribed->machine, row->track->machine))
			words.map = subscribed->words;
	}
	return !(change->is_blocked && promises_money(&words, word)) &&
		   is_at_or_past(&words, change->from, word, change->reached) &&
		   is_at_or_past(&words, change->from, word, change->to);
}

/* The option "unless" names words or states. */
static bool
is_held_back(const Subscription *subscription, const Target *row, const RowChange *change)
{
	char **states = change->words.machine->states;
	ListCell *cell;

	foreach (cell, subscription->unless)
		if (strings_equal(lfirst(cell), row->word) ||
			strings_equal(lfirst(cell), change->record_state) ||
			strcmp(lfirst(cell), states[change->to]) == 0 ||
			strcmp(lfirst(cell), states[change->reached]) == 0)
			return true;
	return false;
}

/* What to do with a row's entries in sphook.state_job_key, besides looking for them. */
typedef enum KeyAction
{
	KEY_LOOK,
	KEY_RECORD,
	KEY_FORGET
} KeyAction;

/* Whether the key was recorded as having had its job. */
static bool
has_key(const Subscription *subscription, const char *track, const char *key, KeyAction action)
{
	Arg row[] = {arg_text(subscription->once_name), arg_text(track), arg_text(key)};

	if (key == NULL)
		return false;
	if (action == KEY_FORGET)
		return own_table_delete(&job_keys, row, lengthof(row));
	return action == KEY_RECORD ? !own_table_insert_new(&job_keys, row, lengthof(row)) :
								  own_table_fetch(&job_keys, row, lengthof(row)) != NULL;
}

/*
 * The same for a row.  It is recorded under its key, and under its primary key if that is
 * another column, since a key can be changed or left NULL.
 */
static bool
has_had_job(const Subscription *subscription, const Target *row, KeyAction action)
{
	const Track *first = track_find(subscription->once_track);
	const char *key_column = first && layout_position(row->layout, first->key_column) >= 0 ?
								 first->key_column :
								 row->track->key_column;
	const List *identity = row->layout->identity;
	int position = layout_position(row->layout, key_column);
	bool is_primary = identity ?
						  list_length(identity) == 1 && linitial_int(identity) == position :
						  position == KEY_COLUMN || !OidIsValid(row->layout->primary_key_index);
	bool has_had =
		has_key(subscription, subscription->once_track, target_key_text(row, key_column), action);

	if (!is_primary)
		has_had |= has_key(subscription, psprintf("%s" BY_PRIMARY_KEY, subscription->once_track),
						   identity ? target_identity(row) : row->key, action);
	return has_had;
}

/* What happened before the subscription uses up its job, so that no later event makes it. */
static bool
wants_first_job(const Subscriber *subscriber, const Target *row, const RowChange *change)
{
	const Subscription *subscription = subscriber->subscription;
	bool is_history = change->found_created && change->told_at < subscription->created_at &&
					  decimal_compare(change->found_created,
									  version_at(subscription->created_at, VERSION_SECOND)) < 0;

	if (!has_reached(subscriber, row, change) ||
		(!is_history && is_held_back(subscription, row, change)))
		return false;
	return !has_had_job(subscription, row, KEY_RECORD) && !is_history;
}

void
enqueue_row_jobs(const Target *row, const RowChange *change, const char *event_id)
{
	List *subscribers = subscribers_of(row);

	foreach_ptr (const Subscriber, subscriber, subscribers)
	{
		const Subscription *subscription = subscriber->subscription;
		bool is_wanted;

		if (!subscription->on_change)
			is_wanted = wants_first_job(subscriber, row, change);
		else if (subscription->state)
			is_wanted = strings_equal(subscription->state, row->word) &&
						!strings_equal(change->from_word, row->word);
		else
			is_wanted = change->has_changed;

		if (is_wanted)
			enqueue_job(subscription, &(JobSubject){row->track->source, event_id,
													target_key_text(row, subscriber->key_column)});
	}
}

bool
row_awaits_job(const Target *row, int state)
{
	int at = state_of_word(&row->words, row->word);
	RowChange change = {.from = at, .to = at, .reached = state, .words = row->words};
	List *subscribers = subscribers_of(row);

	foreach_ptr (const Subscriber, subscriber, subscribers)
	{
		const Subscription *subscription = subscriber->subscription;

		if (!subscription->on_change && has_reached(subscriber, row, &change) &&
			!is_held_back(subscription, row, &change) && !has_had_job(subscription, row, KEY_LOOK))
			return true;
	}
	return false;
}

void
give_back_held_jobs(const Target *row)
{
	static Statement withdraw = {"SELECT WHERE sphook.withdraw_held_job($1, $2)"};
	List *subscribers = subscribers_of(row);

	foreach_ptr (const Subscriber, subscriber, subscribers)
	{
		const Subscription *subscription = subscriber->subscription;

		if (!subscription->on_change &&
			query_run(&withdraw, ARGS(arg_text(subscription->name),
									  arg_text(target_key_text(row, subscriber->key_column)))) > 0)
			(void) has_had_job(subscription, row, KEY_FORGET);
	}
}

static void
exempt_row(Target *row, void *subscription)
{
	(void) has_had_job(subscription, row, KEY_RECORD);
}

void
exempt_rows(Target *row, void *subscription)
{
	const char *wanted = ((Subscription *) subscription)->state;
	List *words = list_words(&row->words);
	ListCell *cell;

	foreach (cell, words)
		if (!is_at_or_past(&row->words, NO_STATE, wanted, state_of_word(&row->words, lfirst(cell))))
			words = foreach_delete_current(words, cell);
	if (words != NIL)
		target_scan(row, words, exempt_row, subscription);
}
