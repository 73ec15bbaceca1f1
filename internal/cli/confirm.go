package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/cli/terminal"
)

// caution is the flags of a command that cannot be undone.
type caution struct {
	dryRun, yes bool
	unusual     bool // is set by a command that wants to ask even about one record
}

// addCaution declares the flags. when completes "do not ask".
func addCaution(cmd *cobra.Command, when string) *caution {
	c := &caution{}
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "only say what would be done")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask "+when+"; needed without a terminal")
	return c
}

// confirm shows the details of an action, such as "ignore 3 entries", and returns nil if the person at the terminal agrees to it.
func (in invocation) confirm(action string, details func(io.Writer) error) error {
	stdin, stderr := in.cmd.InOrStdin(), in.cmd.ErrOrStderr()
	if !terminal.IsTerminal(stdin) {
		return fmt.Errorf("this would %s, and there is no terminal to ask at; add --yes, or --dry-run to look first", action)
	}
	if err := details(stderr); err != nil {
		return err
	}
	_, _ = fmt.Fprint(stderr, capital(action)+"? [y/N] ")
	answer, err := fromInput(in.ctx, func() (string, error) { return bufio.NewReader(stdin).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); err != nil || answer != "y" && answer != "yes" {
		return errors.New("not confirmed; nothing was done")
	}
	return nil
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

// fromInput stops waiting for read when ctx ends. A read of a terminal cannot be cancelled, but the process is about to exit.
func fromInput[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var (
		result T
		err    error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = read()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
