-- Adyen's payment and its movements. Paths start at one item of a notification.
--
-- Adyen signs only eight fields of an item, and these rules read no others. So there is no object_path,
-- and no version_path, since eventDate is unsigned: the tie_order alone orders the events of a loop.
-- Adyen has no API that returns a payment, so there is no read.
--
-- A capture, refund or dispute has a pspReference of its own, which all of its events share, and names the payment
-- as originalReference. An item whose "success" is false is a request that Adyen refused, which changed nothing.
--
-- A request to capture, refund or cancel may have its own merchantReference, which could be another order's number.
-- So the events that answer those give none to the payment. A dispute's is the payment's own.
CREATE VIEW sphook.builtin_adyen_object (object, definition) AS
WITH shared (object, canceled, part, movement) AS (VALUES (
    '{"tie_order": ["AUTHORISATION", "CHARGEBACK", "CHARGEBACK_REVERSED", "ISSUER_RESPONSE_TIMEFRAME_EXPIRED",
                    "SECOND_CHARGEBACK", "PREARBITRATION_ISSUER_WITHDRAWN", "PREARBITRATION_*", "*"],
      "money": {"currencies": "adyen", "currency": "amount.currency"}}'::jsonb,
    '{"filter": {"success": ["true", true]}, "key_path": ["originalReference", "pspReference"], "state": "canceled"}'::jsonb,
    '{"filter": {"success": ["true", true]}, "part_path": "pspReference", "key_path": ["originalReference", "pspReference"],
      "amounts": {"amount": "amount.value"}}'::jsonb,
    '{"filter": {"success": ["true", true]}, "key_path": "pspReference",
      "fields": {"payment": ["originalReference", "pspReference"], "merchantReference": "merchantReference",
                 "money.amount": {"from": "amount.value", "as": "money"}, "money.currency": "amount.currency"}}'::jsonb)),

events (capture, refund, dispute) AS (VALUES (
    '{"event_types": ["CAPTURE", "CAPTURE_FAILED"], "state_path": "eventCode",
      "state_map": {"CAPTURE": "succeeded", "CAPTURE_FAILED": "failed"}}'::jsonb,
    '{"event_types": ["REFUND", "REFUND_FAILED", "REFUNDED_REVERSED"], "state_path": "eventCode",
      "state_map": {"REFUND": "succeeded", "REFUND_FAILED": "failed", "REFUNDED_REVERSED": "failed"}}'::jsonb,
    '{"event_types": ["NOTIFICATION_OF_CHARGEBACK", "CHARGEBACK", "CHARGEBACK_REVERSED",
                      "ISSUER_RESPONSE_TIMEFRAME_EXPIRED", "SECOND_CHARGEBACK", "PREARBITRATION_WON",
                      "PREARBITRATION_ISSUER_WITHDRAWN", "PREARBITRATION_LOST", "PREARBITRATION_ACCEPTED",
                      "SCHEME_ARBITRATION_WON", "SCHEME_ARBITRATION_LOST"],
      "state_path": "eventCode",
      "state_map": {"NOTIFICATION_OF_CHARGEBACK": "disputed",
                    "CHARGEBACK": "charged_back", "SECOND_CHARGEBACK": "charged_back",
                    "PREARBITRATION_LOST": "charged_back", "PREARBITRATION_ACCEPTED": "charged_back",
                    "SCHEME_ARBITRATION_LOST": "charged_back",
                    "CHARGEBACK_REVERSED": "dispute_won", "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": "dispute_won",
                    "PREARBITRATION_WON": "dispute_won", "PREARBITRATION_ISSUER_WITHDRAWN": "dispute_won",
                    "SCHEME_ARBITRATION_WON": "dispute_won"}}'::jsonb))

-- No signed field says whether CANCEL_OR_REFUND cancelled or refunded, so it cancels, and refunds whatever was captured.
SELECT 'payment', common.payment || object || '{
    "sums": {"amount": "total", "amount_refunded": "refunded", "amount_disputed": "disputed"}
}' || jsonb_build_object('rules', jsonb_build_array(
    '{"event_types": ["AUTHORISATION"], "key_path": "pspReference", "state_path": "success",
      "state_map": {"true": "authorized", "false": "failed"}, "amounts": {"total": "amount.value"},
      "fields": {"currency": "amount.currency", "pspReference": "pspReference", "merchantReference": "merchantReference"}}'::jsonb,
    canceled || '{"event_types": ["EXPIRE", "OFFER_CLOSED"], "fields": {"merchantReference": "merchantReference"}}',
    canceled || '{"event_types": ["CANCELLATION", "TECHNICAL_CANCEL"]}',
    canceled || '{"event_types": ["CANCEL_OR_REFUND"]}'
        || jsonb_build_object('also', jsonb_build_array(
            part - 'amounts' || '{"part": "refund", "state": "succeeded", "refunds_all": true}')),
    part || capture || '{"part": "capture"}',
    part || refund || '{"part": "refund"}',
    part || dispute || '{"part": "dispute", "fields": {"merchantReference": "merchantReference"}}'))
FROM shared, events, sphook.builtin_common common
UNION ALL

-- For the same reason, CANCEL_OR_REFUND is a refund that stays pending.
SELECT 'movement', common.movement - 'read_as' || object || jsonb_build_object('rules', jsonb_build_array(
    sphook.movement_rule('capture', shared.movement || capture),
    sphook.movement_rule('refund', shared.movement || refund),
    sphook.movement_rule('refund', shared.movement || '{"event_types": ["CANCEL_OR_REFUND"], "state": "pending"}'),
    sphook.movement_rule('dispute', shared.movement || dispute)))
FROM shared, events, sphook.builtin_common common;
