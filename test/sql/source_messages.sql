-- What configuration says when it refuses. No message quotes a secret.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned

SELECT sphook_add_source(' gateway', 'hush');
SELECT sphook_add_source('gateway', NULL);
SELECT sphook_add_source('gateway', '');
SELECT sphook_add_source('gateway', E' \n');
SELECT sphook_add_source('gateway', repeat('x', 16385));
SELECT sphook_add_source('gateway', 'stripe', 'whsec_hush');
SELECT sphook_add_source('gateway', 'hush', tolerance => '0');
SELECT sphook_add_source('gateway', 'hush', url => 'shop.example/hooks');
SELECT sphook_add_source('gateway', 'hush!', 'standard-webhooks');
SELECT count(*) FROM sphook.sources;

SELECT sphook_add_source('gateway', E'hush\n');
SELECT sphook_add_source('gateway', 'whpk_hush');
SELECT sphook_add_source('gateway', 'hush ');
SELECT sphook_add_source('gateway', 'hush');
SELECT sphook_rotate_secret('gatway', 'hush');
SELECT sphook_rotate_secret('gateway', 'hush', '-1 s');
SELECT sphook_rotate_secret('gateway', 'hush!') > 0;
SELECT sphook_rotate_secret('gateway', 'hush ') > 0;
SELECT sphook_add_source('gateway', 'hush!', 'adyen-header');
SELECT sphook_revoke_secret('gateway', 0);
SELECT sphook_revoke_secret(source, secret_id) FROM sphook.secrets WHERE status = 'current';
SELECT sphook_sign_request('gateway', '', at => 'infinity');
SELECT sphook_verify('{}', '0', '00');
SELECT sphook_reseal();

SELECT sphook_record(body, h ->> 'x-timestamp', h ->> 'x-signature', 'gateway')
FROM concat('{"id": "a", "test": true}') body, sphook_sign_request('gateway', body) h;
\set VERBOSITY sqlstate
SELECT sphook_record(body, h ->> 'x-timestamp', h ->> 'x-signature', 'gateway')
FROM concat('{"id": "b", "test": true}') body, sphook_sign_request('gateway', body) h;
\set VERBOSITY default

SELECT sphook_subscribe('audit', 'gateway');
SELECT sphook_drop_source('gateway');
SELECT sphook_unsubscribe('audit');
SELECT sphook_drop_source('gateway');
SELECT sphook_drop_source('gateway');

CREATE ROLE regress_sphook_app;
SELECT sphook_grant('regress_sphook_app', 'write');
SELECT sphook_grant('-', 'verify');
DROP ROLE regress_sphook_app;
