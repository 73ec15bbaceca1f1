package pattern

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func of(errorText string) string { return string(Append(nil, errorText)) }

// assertPatterns takes errors, each followed by its pattern.
func assertPatterns(t *testing.T, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		assert.Equal(t, pairs[i+1], of(pairs[i]), pairs[i])
	}
}

func TestWhatVariesIsReplaced(t *testing.T) {
	assertPatterns(t,
		"order 17 is closed", "order <id> is closed",
		"order 404 not found", "order <id> not found",
		"order-17 of 550e8400-e29b-41d4-a716-446655440000", "order-<id> of <id>",
		"charge ch_3NxKq2LkdIwHu7ix0abc for ORD-2024-000123", "charge <id> for <id>",
		"commit deadbeef, session kQzXbRwPfLmTvH", "commit <id>, session <id>",
		"pay GB29 NWBK 6016 1331 9268 19 now", "pay <id> now",
		"amount -1,234.50 EUR exceeds -$5 and €7", "amount <n> <currency> exceeds <n> and <id>",
		"gave up after 3 attempts in 1m2.5s, then PT0.5S", "gave up after <n> attempts in <duration>, then <duration>",
		"expired 2026-03-01 10:00:00.5 +0100 CET m=+0.012, sorry", "expired <time>, sorry",
		"expired Tue Mar  5 10:00:00 UTC 2024: renew", "expired <time>: renew",
		"read tcp 10.0.0.1:51234->[fe80::1%eth0]:5432: reset", "read tcp <address>-><address>: reset",
		"pod payments-7d9f8b6c5d-xkqzp is gone", "pod payments-<id> is gone",
		"no user jane.o'neil+x@mail.example.com.", "no user <email>.",
		`Get "https://bob:secret@pay.example.com:8443/v2/orders/17/refund?key=abc": EOF`, `Get "https://pay.example.com:<n>/v2/orders/<id>/refund": EOF`,
		`strconv.Atoi: parsing "twelve": invalid syntax`, "strconv.Atoi: parsing <value>: invalid syntax",
		"cannot use com.shop.Order@1b6d3586", "cannot use com.shop.Order@<id>",
		"Key (email)=(a (b)) already exists.", "Key (email)=(<value>) already exists.",
		`bad order {"id":7,"items":[{"a":"}"}]}: no total`, "bad order {…}: no total",
		`bad order {"pay":card: invalid character 'c'`, "bad order {…: invalid character <value>",
		"cannot save Order[id=7, name=Jane]", "cannot save Order[…]",
		"bad bytes [1 22 255] and de ad 0f ff", "bad bytes [<n>] and <id>",
		`no user "java.fan@example.com"`, "no user <value>",
		"shard 1:23 is    late", "shard <id> is late",
		"订单17不存在", "订单<id>不存在",
	)
}

func TestWhatTellsFaultsApartStays(t *testing.T) {
	for _, text := range []string{
		"unexpected status 503", "payments: 502 Bad Gateway", "HTTP/1.1 500", "the bank returned 429", "StatusCode: 400",
		"want status 200, got 503", "404 NOT_FOUND", "POST https://bank.example.com/v1/charges: 503",
		`ERROR: relation "orders" does not exist (SQLSTATE 42P01)`, "SQL state [23505]; error code [0]",
		"Error 1062 (23000): duplicate", "ORA-00001: unique constraint", "E11000 duplicate key", "errno 111", "exit status 137",
		"rpc error: code = Unavailable", "x509: no sha256 in utf-8 for int64 on S3 v2", "AmazonS3Exception in orders_v2",
		`null value in column "address_2" violates constraint "uk_6dotk2kjsp8"`, "failed on the 'required' tag",
		`Cannot invoke "String.length()" because "name" is null`, "can't read the customer's name",
		"response from the bank: 503", "the bank responded with a 502", "POST /v1/pay -> 503", "feign.FeignException: [418] during [GET]",
		`because "<local4>" is null`, "code DECLINED_51", "index: email_1", `"amount" is required`, "KeyError: 'amount'", "pq: deadlock detected (40P01)",
		`decline_code="stolen_card"`, "ACH return R01", "SEPA reject AC04", "card declined (51)",
		"java.lang.ArrayIndexOutOfBoundsException", "DEADLINE_EXCEEDED in XMLHttpRequest",
	} {
		assert.Equal(t, text, of(text))
	}
	assertPatterns(t,
		`declined: {"id":"x7","error":{"code":"card_declined","message":"Order 17 failed"},"status":402}`,
		"declined: {code: card_declined, message: Order <id> failed, status: 402}",
		"bad response for order 404", "bad response for order <id>",
		"declined 51 for return R10427", "declined <id> for return <id>",
		"failed 404 orders", "failed <id> orders",
		"no zip code 94103", "no zip code <id>",
		"the query returned 200 rows", "the query returned <n> rows",
	)
}

func TestLaterLinesCountUntilAStackTrace(t *testing.T) {
	assertPatterns(t,
		"panic: order 7\n\ngoroutine 9 [running]:\nmain.f()\n\t/app/main.go:3 +0x1d", "panic: order <id>",
		"order 7 failed\nmain.charge\n\t/app/main.go:3", "order <id> failed",
		"java.io.IOException: closed\n\tat App.run(App.java:3)", "java.io.IOException: closed",
		"java.io.IOException: closed\norg.shop.ListenerFailed: in a\n\tat App.run(App.java:3)", "java.io.IOException: closed",
		"2 errors occurred:\n\t* item 1 is gone\n\t* item 2 is gone\n\n", "item <id> is gone",
		"save: item 1 is gone\nitem 2 is gone\nat least one is late", "save: item <id> is gone; at least one is late",
		"item 1 is gone; item 2 is gone", "item <id> is gone",
	)
}
