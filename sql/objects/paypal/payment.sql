-- PayPal's payment and its movements, for version 2 of the Orders and Payments APIs and for the sales of version 1.
--
-- A payment is an order, and its whole object is the capture. A refund, a reversal or a dispute does not name the
-- order but only its capture, so a capture's id is an alias of the payment. A subscription's payments are sales,
-- which have no order. A sale's "custom" belongs to the subscription, so it is not given as custom_id.
CREATE VIEW sphook.builtin_paypal_payment (object, definition) AS
WITH shared (object, capture_states, sale_states, dispute_states) AS (VALUES (
    '{"version_path": "create_time", "version_unit": "second", "created_path": "resource.create_time",
      "tie_order": ["CHECKOUT.ORDER.APPROVED", "*.CREATED", "*.PENDING", "*.UPDATED", "*"],
      "read_filter": {"resource.purchase_units": null, "resource.intent": null, "resource.expiration_time": null},
      "money": {"unit": "major", "currency": ["resource.amount.currency_code", "resource.amount.currency",
                                              "resource.dispute_amount.currency_code",
                                              "resource.purchase_units.0.amount.currency_code"]}}'::jsonb,
    -- For captures and refunds alike.
    '{"state_path": "resource.status",
      "state_map": {"PENDING": "pending", "COMPLETED": "succeeded", "PARTIALLY_REFUNDED": "succeeded", "REFUNDED": "succeeded",
                    "DECLINED": "failed", "DENIED": "failed", "FAILED": "failed", "CANCELLED": "failed"}}'::jsonb,
    '{"state_path": "event_type",
      "state_map": {"PAYMENT.SALE.PENDING": "pending", "PAYMENT.SALE.COMPLETED": "succeeded",
                    "PAYMENT.SALE.DENIED": "failed"}}'::jsonb,
    '{"state_path": "resource.dispute_outcome.outcome_code",
      "state_map": {"RESOLVED_BUYER_FAVOUR": "charged_back", "ACCEPTED": "charged_back",
                    "RESOLVED_SELLER_FAVOUR": "dispute_won", "RESOLVED_WITH_PAYOUT": "dispute_won",
                    "CANCELED_BY_BUYER": "dispute_won", "DENIED": "dispute_won", "NONE": "dispute_won"}}'::jsonb)),

part (capture, of_capture, of_sale, dispute) AS (VALUES (
    '{"part": "capture", "part_path": "resource.id", "object_path": "resource",
      "key_path": "resource.supplementary_data.related_ids.order_id", "alias_path": "resource.id",
      "amounts": {"amount": "resource.amount.value"},
      "fields": {"currency": "resource.amount.currency_code",
                 "custom_id": "resource.custom_id", "invoice_id": "resource.invoice_id"}}'::jsonb,
    -- Some events give the amount that went back as a negative number.
    '{"part_path": "resource.id",
      "alias_path": {"from": "resource.links", "jsonpath": "$[*] ? (@.rel == \"up\").href", "as": "url_id"},
      "amounts": {"amount": ["resource.amount.value", "resource.seller_payable_breakdown.total_refunded_amount.value"]},
      "fields": {"custom_id": "resource.custom_id", "invoice_id": "resource.invoice_id"}}'::jsonb,
    '{"part_path": "resource.id", "key_path": ["resource.sale_id", "resource.id"], "state": "succeeded",
      "amounts": {"amount": "resource.amount.total"}}'::jsonb,
    -- The buyer may be awarded less than they asked for.
    '{"part": "dispute", "part_path": "resource.dispute_id",
      "alias_path": "resource.disputed_transactions.0.seller_transaction_id",
      "amounts": {"amount": [{"from": "resource.dispute_outcome.amount_refunded.value", "jsonpath": "$ ? (@.double() > 0)"},
                             "resource.dispute_amount.value"]},
      "fields": {"dispute_reason": "resource.reason", "custom_id": "resource.disputed_transactions.0.custom",
                 "invoice_id": "resource.disputed_transactions.0.invoice_number"}}'::jsonb)),

-- The `payment` of a refund or a dispute is the id of its capture, since that is all that its events name.
movement (capture, refund, sale, sale_refund, dispute) AS (VALUES (
    '{"key_path": "resource.id", "object_path": "resource",
      "fields": {"kind": {"value": "capture"}, "payment": "resource.supplementary_data.related_ids.order_id",
                 "money.amount": {"from": "resource.amount.value", "as": "money"},
                 "money.currency": "resource.amount.currency_code", "custom_id": "resource.custom_id"}}'::jsonb,
    '{"key_path": "resource.id", "object_path": "resource",
      "fields": {"kind": {"value": "refund"},
                 "payment": {"from": "resource.links", "jsonpath": "$[*] ? (@.rel == \"up\").href", "as": "url_id"},
                 "money.amount": {"from": "resource.amount.value", "jsonpath": "$.double().abs()", "as": "money"},
                 "money.currency": "resource.amount.currency_code", "custom_id": "resource.custom_id"}}'::jsonb,
    '{"key_path": "resource.id", "object_path": "resource",
      "fields": {"kind": {"value": "capture"}, "payment": "resource.id",
                 "money.amount": {"from": "resource.amount.total", "as": "money"},
                 "money.currency": "resource.amount.currency"}}'::jsonb,
    '{"key_path": "resource.id", "object_path": "resource", "state": "succeeded",
      "fields": {"kind": {"value": "refund"}, "payment": "resource.sale_id",
                 "money.amount": {"from": "resource.amount.total", "jsonpath": "$.double().abs()", "as": "money"},
                 "money.currency": "resource.amount.currency"}}'::jsonb,
    '{"key_path": "resource.dispute_id", "object_path": "resource",
      "fields": {"kind": {"value": "dispute"}, "payment": "resource.disputed_transactions.0.seller_transaction_id",
                 "money.amount": [{"from": "resource.dispute_outcome.amount_refunded.value", "jsonpath": "$ ? (@.double() > 0)", "as": "money"},
                                  {"from": "resource.dispute_amount.value", "as": "money"}],
                 "money.currency": "resource.dispute_amount.currency_code",
                 "custom_id": "resource.disputed_transactions.0.custom"}}'::jsonb)),

-- The events that both objects take. A fetched object does not name its kind. The read_filter keeps out orders and
-- authorizations, and a refund differs from a capture by its seller_payable_breakdown, or else by its links.
events (brief_refund, capture, refund, fetched_refund, appeal, open_dispute, closed_dispute) AS (VALUES (
    '{"event_types": ["sphook.refresh"],
      "filter": {"resource.links.-1.rel": "up", "resource.links.-2.rel": {"not": "refund"},
                 "resource.supplementary_data": null, "resource.final_capture": null}}'::jsonb,
    '{"event_types": ["PAYMENT.CAPTURE.PENDING", "PAYMENT.CAPTURE.COMPLETED", "PAYMENT.CAPTURE.DECLINED",
                      "PAYMENT.CAPTURE.DENIED", "sphook.refresh"],
      "filter": {"resource.seller_payable_breakdown": null, "resource.dispute_id": null}}'::jsonb,
    '{"event_types": ["PAYMENT.CAPTURE.REFUNDED", "PAYMENT.REFUND.*"]}'::jsonb,
    '{"event_types": ["sphook.refresh"], "filter": {"resource.dispute_id": null}}'::jsonb,
    '{"event_types": ["CUSTOMER.DISPUTE.*", "sphook.refresh"], "state": "appealed",
      "filter": {"resource.dispute_life_cycle_stage": ["PRE_ARBITRATION", "ARBITRATION"], "resource.status": {"not": [null, "RESOLVED"]}}}'::jsonb,
    -- An inquiry is not a chargeback.
    '{"event_types": ["CUSTOMER.DISPUTE.*", "sphook.refresh"], "state": "disputed",
      "filter": {"resource.dispute_life_cycle_stage": {"not": "INQUIRY"}, "resource.dispute_outcome.outcome_code": null}}'::jsonb,
    '{"event_types": ["CUSTOMER.DISPUTE.*", "sphook.refresh"],
      "filter": {"resource.dispute_life_cycle_stage": {"not": "INQUIRY"}}}'::jsonb))

SELECT 'payment', common.payment || object || '{
    "parts": {"dispute": {"machine": "movement-steps", "state_map": {"appealed": "disputed", "succeeded": null}}},
    "sums": {"amount": "total", "amount_refunded": "returned", "amount_disputed": "disputed"}
}' || jsonb_build_object('rules', jsonb_build_array(

    of_capture || events.brief_refund || capture_states || '{"part": "refund"}',

    -- A fetched capture does not say how much of it was refunded, unless all of it was.
    part.capture || events.capture || '{"filter": {"resource.status": "REFUNDED"}, "state": "succeeded", "also": [
        {"part": "attempt", "part_path": "resource.id", "key_path": "resource.supplementary_data.related_ids.order_id",
         "alias_path": "resource.id", "amounts": {"refunded": "resource.amount.value"}}]}',
    part.capture || events.capture || (capture_states #- '{state_map,REFUNDED}'),

    '{"event_types": ["PAYMENT.AUTHORIZATION.CREATED", "PAYMENT.AUTHORIZATION.VOIDED"],
      "part": "attempt", "part_path": "resource.id", "key_path": "resource.supplementary_data.related_ids.order_id",
      "state_path": "resource.status",
      "state_map": {"PENDING": "pending", "DENIED": "failed", "CREATED": "authorized", "VOIDED": "canceled",
                    "CAPTURED": null, "PARTIALLY_CAPTURED": null},
      "amounts": {"total": "resource.amount.value"},
      "fields": {"currency": "resource.amount.currency_code",
                 "custom_id": "resource.custom_id", "invoice_id": "resource.invoice_id"}}'::jsonb,

    -- CHECKOUT.ORDER.COMPLETED is left out: a completed order's capture may be pending or declined.
    '{"event_types": ["CHECKOUT.ORDER.APPROVED", "CHECKOUT.ORDER.VOIDED", "CHECKOUT.PAYMENT-APPROVAL.REVERSED"],
      "key_path": ["resource.order_id", "resource.id"], "state_path": "event_type",
      "state_map": {"CHECKOUT.ORDER.APPROVED": "pending", "CHECKOUT.ORDER.VOIDED": "canceled",
                    "CHECKOUT.PAYMENT-APPROVAL.REVERSED": "canceled"},
      "amounts": {"total": {"from": "resource.purchase_units", "jsonpath": "strict $ ? (@.size() == 1)[0].amount.value"}},
      "fields": {"custom_id": "resource.purchase_units.0.custom_id",
                 "invoice_id": "resource.purchase_units.0.invoice_id"}}'::jsonb,

    of_capture || events.refund || capture_states || '{"part": "refund"}',
    of_capture || events.fetched_refund || capture_states || '{"part": "refund"}',
    of_capture || '{"event_types": ["PAYMENT.CAPTURE.REVERSED"], "part": "reversal", "state": "succeeded"}',

    sale_states || '{"event_types": ["PAYMENT.SALE.PENDING", "PAYMENT.SALE.COMPLETED", "PAYMENT.SALE.DENIED"],
        "part": "capture", "part_path": "resource.id", "key_path": "resource.id", "object_path": "resource",
        "amounts": {"amount": "resource.amount.total"},
        "fields": {"currency": "resource.amount.currency", "subscription": "resource.billing_agreement_id"}}',
    of_sale || '{"event_types": ["PAYMENT.SALE.REFUNDED"], "part": "refund"}',
    of_sale || '{"event_types": ["PAYMENT.SALE.REVERSED"], "part": "reversal"}',

    part.dispute || events.appeal,
    part.dispute || events.open_dispute,
    part.dispute || events.closed_dispute || dispute_states,
    part.dispute || '{"event_types": ["CUSTOMER.DISPUTE.*", "sphook.refresh"]}'))
FROM shared, part, events, sphook.builtin_common common
UNION ALL

-- A reversal is how PayPal takes the money of a lost dispute, so it is no movement of its own.
SELECT 'movement', common.movement || object || jsonb_build_object('rules', jsonb_build_array(
    movement.refund || events.brief_refund || capture_states,
    movement.capture || events.capture || capture_states,
    movement.refund || events.refund || capture_states,
    movement.refund || events.fetched_refund || capture_states,
    sale || sale_states || '{"event_types": ["PAYMENT.SALE.PENDING", "PAYMENT.SALE.COMPLETED", "PAYMENT.SALE.DENIED"]}',
    sale_refund || '{"event_types": ["PAYMENT.SALE.REFUNDED"]}',
    movement.dispute || events.appeal,
    movement.dispute || events.open_dispute,
    movement.dispute || events.closed_dispute || dispute_states))
FROM shared, movement, events, sphook.builtin_common common;
