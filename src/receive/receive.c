/*
 * receive.c
 *		sphook_receive and sphook_record.
 *
 * Nothing in a request makes sphook_receive raise an error: a bad request is a
 * receipt.  Every request is counted, and accept.c does the rest.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "exec/call.h"
#include "receive/receipt_flush.h"
#include "receive/receive_request.h"
#include "receive/rejected.h"
#include "source/mode.h"
#include "stats/counters.h"
#include "store/fetch_store.h"

#define CALL_ARGUMENTS 4
#define RECEIVE_BODY_ARGUMENT 2
#define RECORD_BODY_ARGUMENT 0

bool
verify_request(AuthenticRequest *request)
{
	static const Identity ping = {.status = 200};
	Arrival *arrival = &request->arrival;
	Verdict verdict;

	/* Size is checked first for an unknown source too, or a 413 would show which sources exist. */
	if (arrival->source)
		verdict = authenticate(arrival, arrival->received_at);
	else if (arrival->request.body.len > (size_t) max_body_size)
		verdict = VERDICT_TOO_LARGE;
	else
		verdict = VERDICT_UNKNOWN_SOURCE;

	if (verdict == VERDICT_AUTHENTIC)
		arrival->tracks = tracks_of_source(arrival->source->name);
	else if (arrival->source && verdict != VERDICT_TOO_LARGE &&
			 request_fetch_for_ping(arrival->source->name, arrival->request.body))
	{
		/* Some providers send only an object's id, unsigned, and expect it to be fetched. */
		flush_at_commit();
		request->receipt = (Receipt){OUTCOME_HANDSHAKE, VERDICT_AUTHENTIC, &ping, TRANSITION_NONE};
	}
	else
		request->receipt = receipt_rejected(verdict);
	return verdict == VERDICT_AUTHENTIC;
}

/* Copies the call with its body detoasted, so that one copy is both verified and stored. */
static const bytea *
detoast_body(FunctionCallInfo copy, FunctionCallInfo fcinfo, int body)
{
	memcpy(copy, fcinfo, SizeForFunctionCallInfo(CALL_ARGUMENTS));
	if (PG_ARGISNULL(body))
		return NULL;
	copy->args[body].value = PointerGetDatum(PG_GETARG_BYTEA_PP(body));
	return (const bytea *) DatumGetPointer(copy->args[body].value);
}

/* sphook_receive, for a body of type text or bytea. */
static Datum
receive_call(FunctionCallInfo fcinfo, bool is_text)
{
	LOCAL_FCINFO(call, CALL_ARGUMENTS);
	const bytea *body = detoast_body(call, fcinfo, RECEIVE_BODY_ARGUMENT);
	const Source *source = source_find(string_argument(fcinfo, 0));
	Request given = request_from_headers_call(call, is_text);
	TimestampTz now = GetCurrentTimestamp();
	AuthenticRequest request = {{.source = source, .request = given, .received_at = now}, body};

	if (verify_request(&request))
		accept_requests(&request, 1);
	count_request(source ? source->name : NULL, receipt_result(&request.receipt), now);
	if (source && request.receipt.outcome == OUTCOME_REJECTED)
		keep_rejected(source, &given, request.receipt.verdict, now);
	return receipt_row(fcinfo, &request.receipt);
}

/*
 * sphook_record's caller moves a row when it gets true, so it gets false for an event in the wrong
 * mode.  No track then lists the event as unused, hence the warning.
 */
static bool
is_in_mode(const Arrival *arrival)
{
	const Source *source = arrival->source;
	bool is_live = source->mode == MODE_LIVE;

	if (!source_mode_refusal(source, &arrival->request, arrival->request.body, MODE_NONE, NULL))
		return true;
	ereport(
		WARNING,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("an event from source \"%s\" was recorded, but is not to be acted on",
				source->name),
		 errdetail("The event is %s, and the source is in %s mode.", is_live ? "a test" : "live",
				   mode_name(source->mode)),
		 errhint("To act on such events, give the source the option \"mode\": \"%s\" or \"any\".",
				 is_live ? "test" : "live")));
	return false;
}

/* sphook_record, which runs no track, and raises an error for a request that does not verify. */
static Datum
record_call(FunctionCallInfo fcinfo, bool is_text)
{
	LOCAL_FCINFO(call, CALL_ARGUMENTS);
	const bytea *body = detoast_body(call, fcinfo, RECORD_BODY_ARGUMENT);
	const Source *source = source_from_argument(fcinfo, 3);
	Request given = request_from_parts_call(call, is_text);
	TimestampTz now = GetCurrentTimestamp();
	AuthenticRequest request = {{.source = source, .request = given, .received_at = now}, body};
	Verdict verdict = authenticate(&request.arrival, now);

	if (verdict == VERDICT_AUTHENTIC)
		accept_requests(&request, 1);
	else
		request.receipt = receipt_rejected(verdict);
	count_request(source->name, receipt_result(&request.receipt), now);
	if (request.receipt.outcome == OUTCOME_REJECTED)
		ereport(ERROR, (errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
						errmsg("the request for source \"%s\" does not verify: %s", source->name,
							   verdict_reason(request.receipt.verdict)),
						errhint("Check with sphook_verify first. sphook_diagnose explains a "
								"failure.")));
	PG_RETURN_BOOL(request.receipt.outcome == OUTCOME_ACCEPTED && is_in_mode(&request.arrival));
}

PG_FUNCTION_INFO_V1(sphook_receive_bytea);
PG_FUNCTION_INFO_V1(sphook_receive_text);
PG_FUNCTION_INFO_V1(sphook_record_bytea);
PG_FUNCTION_INFO_V1(sphook_record_text);

Datum
sphook_receive_bytea(PG_FUNCTION_ARGS)
{
	return receive_call(fcinfo, false);
}

Datum
sphook_receive_text(PG_FUNCTION_ARGS)
{
	return receive_call(fcinfo, true);
}

Datum
sphook_record_bytea(PG_FUNCTION_ARGS)
{
	return record_call(fcinfo, false);
}

Datum
sphook_record_text(PG_FUNCTION_ARGS)
{
	return record_call(fcinfo, true);
}
