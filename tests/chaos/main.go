// Command chaos runs consumers as processes against three Kafka nodes, under faults, and checks
// what they did. See docs/chaos.md.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace/millrace/tests/chaos/internal/drive"
	"github.com/millrace/millrace/tests/chaos/internal/member"
)

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func dispatch(ctx context.Context, args []string) error {
	switch {
	case len(args) == 2 && args[0] == drive.MemberCommand:
		return runMember(ctx, args[1])
	case len(args) == 2 && args[0] == "check":
		_, err := judge(os.Stdout, args[1])
		return err
	}
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	return run(ctx, o)
}

func runMember(ctx context.Context, argument string) error {
	var config member.Config
	if err := json.Unmarshal([]byte(argument), &config); err != nil {
		return err
	}
	return member.Run(ctx, config, os.Stdin, os.Stdout)
}
