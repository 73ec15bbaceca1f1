//go:build unix

package drive

import (
	"os"
	"syscall"
)

// ownGroup keeps Ctrl-C from the members. It also makes the system end a frozen one whose driver is gone.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func freeze(p *os.Process) error { return p.Signal(syscall.SIGSTOP) }
func thaw(p *os.Process) error   { return p.Signal(syscall.SIGCONT) }
