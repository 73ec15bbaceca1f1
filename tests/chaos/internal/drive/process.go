package drive

import (
	"context"
	"encoding/json"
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
// The next one is a member.Config in JSON. The member's input is times in JSON, until which
// a message is to linger. The member must exit when that input closes.
const MemberCommand = "member"

// termPatience is when a member that outlasts its SIGTERM is killed. The checker allows less.
const termPatience = 40 * time.Second

// process is a running member.
type process struct {
	id    history.Process
	cmd   *exec.Cmd
	input io.Writer // open for as long as the driver lives
	proxy *proxy.Proxy

	exited chan struct{}
	exit   history.Exit // set before exited is closed
}

// spawn starts a member, which is killed when ctx ends.
func spawn(ctx context.Context, config member.Config, fetches *proxy.Gate) (_ *process, err error) {
	p := &process{id: config.Process, exited: make(chan struct{})}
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
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = output, output, ownGroup()
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	return p.cmd.Start()
}

// linger makes the member's next message take until the given time, unless its context is cancelled.
func (p *process) linger(until history.Time) {
	_ = json.NewEncoder(p.input).Encode(until) // if the member has gone, its exit says so
}

// term asks the member to stop, and waits for it.
func (p *process) term() history.Exit {
	asked := history.Now()
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // if it has gone already, its exit says so
	select {
	case <-p.exited:
	case <-time.After(termPatience):
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // its log gets the goroutines' stacks
		defer time.AfterFunc(time.Second, func() { _ = p.cmd.Process.Kill() }).Stop()
		<-p.exited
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
