/*
 * compat.h
 *		Every difference between the supported PostgreSQL versions.
 */
#ifndef SPHOOK_COMPAT_H
#define SPHOOK_COMPAT_H

#if PG_VERSION_NUM < 140000
#error "sphook needs PostgreSQL 14 or later"
#endif

#include "nodes/pg_list.h"

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/*
 * Loops over a List of pointers, as 17's macro does.  The outer loop runs once, and only declares
 * the variable.  Before 17, foreach_delete_current() works only with foreach().
 */
#ifndef foreach_ptr
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot be put in parentheses. */
#define foreach_ptr(type, var, list)                                                               \
	for (type *var = NULL, *var##__once = (type *) 1; var##__once; var##__once = NULL)             \
		for (ForEachState var##__state = {(list), 0};                                              \
			 var##__state.i < list_length(var##__state.l) &&                                       \
			 ((var) = lfirst(&var##__state.l->elements[var##__state.i]), true);                    \
			 var##__state.i++)
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

#if PG_VERSION_NUM < 150000
#define MarkGUCPrefixReserved(prefix) EmitWarningsOnPlaceholders(prefix)
#endif

#if PG_VERSION_NUM < 160000
#define member_can_set_role(member, role) is_member_of_role(member, role)
#define type_aclcheck(type, role, mode) pg_type_aclcheck(type, role, mode)
#else
#define type_aclcheck(type, role, mode) object_aclcheck(TypeRelationId, type, role, mode)
#endif

/* 14 has no repeating timers, so there a timer fires once. */
#if PG_VERSION_NUM < 150000
#define enable_timeout_repeating(id, at, every_ms) enable_timeout_at(id, at)
#else
#define enable_timeout_repeating(id, at, every_ms) enable_timeout_every(id, at, every_ms)
#endif

/* A setting or its placeholder, or NULL.  For files that include guc_tables.h first. */
#ifdef GUC_TABLES_H
static inline struct config_generic *
find_setting(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, true, ERROR);
#else
	for (int i = 0; i < GetNumConfigOptions(); i++)
		if (pg_strcasecmp(get_guc_variables()[i]->name, name) == 0)
			return get_guc_variables()[i];
	return NULL;
#endif
}
#endif

#if PG_VERSION_NUM < 170000
#define create_wait_event_set(size) CreateWaitEventSet(CurrentMemoryContext, size)
#else
#define create_wait_event_set(size) CreateWaitEventSet(NULL, size)
#endif

/* Uniform in [0, 1), and not for secrets. */
#if PG_VERSION_NUM < 150000
#define random_fraction() ((double) random() / ((double) MAX_RANDOM_VALUE + 1))
#else
#include "common/pg_prng.h"
#define random_fraction() pg_prng_double(&pg_global_prng_state)
#endif

/* 14 has no hook for requesting shared memory: the request is made at once. */
typedef void (*ShmemRequestHook)(void);
#if PG_VERSION_NUM < 150000
#define install_shmem_request(hook, next) hook()
#else
#define install_shmem_request(hook, next) ((next) = shmem_request_hook, shmem_request_hook = (hook))
#endif

/* A JSON lexer that leaves escapes alone, in one chunk that pfree() releases. */
#if PG_VERSION_NUM >= 170000
#define make_json_lexer(json, len, encoding)                                                       \
	makeJsonLexContextCstringLen(NULL, json, len, encoding, false)
#else
#define make_json_lexer(json, len, encoding)                                                       \
	makeJsonLexContextCstringLen((char *) (json), (int) (len), encoding, false)
#endif

/* Index scans and maintenance for src/store. */
#if PG_VERSION_NUM >= 160000
#define UpdateIndexes TU_UpdateIndexes
#define insert_index_tuples(result, slot, estate, is_update, speculative, lost_race)               \
	ExecInsertIndexTuples(result, slot, estate, is_update, speculative, lost_race, NIL, false)
#else
#define UpdateIndexes bool
#define insert_index_tuples(result, slot, estate, is_update, speculative, lost_race)               \
	ExecInsertIndexTuples(result, slot, estate, is_update, speculative, lost_race, NIL)
#endif

#if PG_VERSION_NUM >= 180000
#define check_index_constraints(result, slot, estate, existing)                                    \
	ExecCheckIndexConstraints(result, slot, estate, existing, &(ItemPointerData){0}, NIL)
#define begin_index_scan(table, index, snapshot, nkeys)                                            \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#else
#define check_index_constraints(result, slot, estate, existing)                                    \
	ExecCheckIndexConstraints(result, slot, estate, existing, NIL)
#define begin_index_scan(table, index, snapshot, nkeys)                                            \
	index_beginscan(table, index, snapshot, nkeys, 0)
#endif

/* A message in WAL that is part of the transaction. */
#if PG_VERSION_NUM >= 170000
#define log_transactional_message(prefix) LogLogicalMessage(prefix, "", 0, true, false)
#else
#define log_transactional_message(prefix) LogLogicalMessage(prefix, "", 0, true)
#endif

#ifdef __APPLE__
#define stat_ctime_nanoseconds(status) ((status).st_ctimespec.tv_nsec)
#else
#define stat_ctime_nanoseconds(status) ((status).st_ctim.tv_nsec)
#endif

/* On 14, src/exec/call.c defines this.  It takes no flags there. */
#if PG_VERSION_NUM < 150000
struct FunctionCallInfoBaseData;
extern void InitMaterializedSRF(struct FunctionCallInfoBaseData *fcinfo, bits32 flags);
#endif

#endif
