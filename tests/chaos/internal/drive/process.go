package drive

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
	"github.com/millrace/millrace/tests/chaos/internal/member"
	"github.com/millrace/millrace/tests/chaos/internal/proxy"
)

// MemberCommand is the argument with which the driver runs its own program as a member.
// The next one is a member.Config in JSON. Each line of the member's input is a
// member.Command. The member must exit when that input closes.
const MemberCommand = "member"

// termPatience is when a member that outlasts its SIGTERM, or the stop of a handler, is killed. The checker allows less.
const termPatience = 40 * time.Second

// process is a running member.
type process struct {
	id       history.Process
	instance string // empty unless it is static
	cmd      *exec.Cmd
	input    io.Writer // open for as long as the driver lives
	answers  answers
	proxy    *proxy.Proxy

	exited chan struct{}
	exit   history.Exit // set before exited is closed
}

// answers is a member's output. The member writes once for each command that it answers.
type answers chan struct{}

func (a answers) Write(line []byte) (int, error) {
	select {
	case a <- struct{}{}:
	default: // nobody has waited for the last answer
	}
	return len(line), nil
}

// spawn starts a member, which is killed when ctx ends.
func spawn(ctx context.Context, config member.Config, fetches *proxy.Gate) (_ *process, err error) {
	p := &process{id: config.Process, instance: config.Instance, answers: make(answers, 1), exited: make(chan struct{})}
	if p.proxy, err = proxy.New(config.Brokers, fetches); err != nil {
		return nil, err
	}
	config.Proxies = p.proxy.Addresses
	if err := p.start(ctx, config); err != nil {
		p.proxy.Close()
		return nil, err
	}
	go func() {
		defer close(p.exited)
		err := p.cmd.Wait()
		if p.exit = (history.Exit{Process: p.id, At: history.Now()}); err != nil {
			p.exit.Error = err.Error()
		}
		p.proxy.Close()
	}()
	return p, nil
}

func (p *process) start(ctx context.Context, config member.Config) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	argument, err := json.Marshal(config)
	if err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(config.Dir, p.id.String()+".log"))
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()

	p.cmd = exec.CommandContext(ctx, self, MemberCommand, string(argument))
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = p.answers, output, ownGroup()
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	return p.cmd.Start()
}

// linger makes the member's next message take until the given time, unless its context is cancelled.
func (p *process) linger(until history.Time) {
	_ = json.NewEncoder(p.input).Encode(member.Command{LingerUntil: until}) // if the member has gone, its exit says so
}

// hang makes one record stuck, if the member comes to run it.
func (p *process) hang(h member.Hang) {
	_ = json.NewEncoder(p.input).Encode(member.Command{Hang: &h}) // if the member has gone, its exit says so
}

// impose puts the member under a condition.
func (p *process) impose(c history.Condition) {
	_ = json.NewEncoder(p.input).Encode(member.Command{Impose: &c}) // if the member has gone, its exit says so
}

// restart has the member stop one handler and start it again, and waits for that.
func (p *process) restart(restart member.Restart) error {
	if err := json.NewEncoder(p.input).Encode(member.Command{Restart: &restart}); err != nil {
		return err
	}
	select {
	case <-p.answers:
		return nil
	case <-p.exited:
		return fmt.Errorf("the member has exited: %s", p.exit.Error)
	case <-time.After(termPatience):
		p.quit()
		return fmt.Errorf("the handler was not back after %v; the member's log has its goroutines", termPatience)
	}
}

// quit ends a member that hangs. Its log gets the goroutines' stacks.
func (p *process) quit() {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT)
	defer time.AfterFunc(time.Second, func() { _ = p.cmd.Process.Kill() }).Stop()
	<-p.exited
}

// term asks the member to stop, and waits for it.
func (p *process) term() history.Exit {
	asked := history.Now()
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // if it has gone already, its exit says so
	select {
	case <-p.exited:
	case <-time.After(termPatience):
		p.quit()
	}
	exit := p.exit
	if asked < exit.At {
		exit.Asked = asked
	}
	return exit
}

// kill reports whether the member was still there.
func (p *process) kill() bool {
	err := p.cmd.Process.Kill()
	<-p.exited
	return err == nil
}
