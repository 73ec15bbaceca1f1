package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/dlq"
)

// order is the payload of the store's messages. Its Total is a number, but for the orders that carry it as text by mistake.
type order[Total any] struct {
	ID       string `json:"id"`
	Event    string `json:"event"`
	Customer string `json:"customer"`
	Country  string `json:"country"`
	Items    []item `json:"items"`
	Total    Total  `json:"total"`
	Currency string `json:"currency"`
	Card     string `json:"card"`
}

type item struct {
	SKU      string  `json:"sku"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
}

// draft is an order that may yet be spoilt.
type draft = order[any]

func pick[T any](choices ...T) T { return choices[rand.IntN(len(choices))] }

// newOrder returns an order that bill accepts.
func newOrder(number int) draft {
	o := draft{
		ID: fmt.Sprintf("ord-%d", 480_000+number), Event: "placed", Customer: fmt.Sprintf("cus-%05d", rand.IntN(100_000)),
		Country: pick("DE", "FR", "NL", "ES", "IE"), Currency: "EUR", Card: fmt.Sprintf("tok_%012x", rand.Uint64()>>16),
	}
	cents := 0
	for range 1 + rand.IntN(3) {
		price, quantity := 490+100*rand.IntN(40), 1+rand.IntN(3)
		o.Items = append(o.Items, item{pick("FLOUR-RYE-5KG", "FLOUR-SPELT-1KG", "OATS-2KG", "BANNETON-25", "LOAF-TIN-L"), quantity, float64(price) / 100})
		cents += price * quantity
	}
	o.Total = float64(cents) / 100
	return o
}

// messageOf keys the order by its ID, so that its later events are held behind one that has failed.
func messageOf(o draft) *message.Message {
	payload, _ := json.Marshal(o) // A draft holds only text and finite numbers.
	msg := message.NewMessage(watermill.NewUUID(), payload)
	msg.Metadata = message.Metadata{
		"content-type": "application/json", "event-type": "order." + o.Event, "correlation_id": watermill.NewULID(),
		"producer":    pick("web-shop/4.18.2", "web-shop/4.18.2", "mobile-app/7.3.0"),
		"traceparent": fmt.Sprintf("00-%016x%016x-%016x-01", rand.Uint64(), rand.Uint64(), rand.Uint64()),
	}
	millrace.SetKey(msg, []byte(o.ID))
	return msg
}

// untaxedCountry is the one whose tax service is down for as long as the demo runs.
const untaxedCountry = "CH"

// bill is the store's handler. Whether it fails depends only on the payload, so an edit can mend an order. It opens no connection.
func bill(msg *message.Message) error {
	var o order[float64]
	if err := json.Unmarshal(msg.Payload, &o); err != nil {
		return dlq.Permanent(fmt.Errorf("decode order: %s", strings.ReplaceAll(err.Error(), "[float64]", "")))
	}
	switch {
	case o.Currency != "EUR":
		return dlq.Permanent(fmt.Errorf("validate %s: unknown currency %q", o.ID, o.Currency))
	case o.Country == untaxedCountry:
		return fmt.Errorf(`look up VAT for %s: Get "https://tax.example/v2/rates/%s": context deadline exceeded`, o.ID, o.Country)
	case strings.HasSuffix(o.Card, "0002"):
		return dlq.Permanent(declined(o.ID))
	}
	return nil
}

func declined(id string) error {
	return errors.New("charge " + id + ": card declined: insufficient funds")
}
