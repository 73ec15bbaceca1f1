// Package browser tests the web console in headless Chromium. `make browser` runs it.
package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// patience bounds each wait. It is long, since a wait ends as soon as its event has come.
const patience = 90 * time.Second

var (
	// chromium is the browser that all tests share, each in tabs of its own.
	chromium context.Context
	// axeSource is the script of axe-core.
	axeSource string
)

func TestMain(m *testing.M) {
	if err := runInChromium(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInChromium(m *testing.M) error {
	source, err := os.ReadFile(os.Getenv("MILLRACE_TEST_AXE"))
	if err != nil {
		return fmt.Errorf("MILLRACE_TEST_AXE must name the script of axe-core, which `make browser` fetches: %w", err)
	}
	axeSource = string(source)
	program, err := exec.LookPath("chromium")
	if err != nil {
		return errors.New("these tests need chromium on the PATH")
	}

	// The default options make it headless, with a new profile and without background networking or sync.
	allocator, release := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.StartTimeout(patience), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // Chromium does not start as root with its sandbox.
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		// These would start processes for each window that no test uses, and take a quarter of the time.
		chromedp.Flag("disable-features", "Translate,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,BackForwardCache"),
	)...)
	defer release()
	var quit context.CancelFunc
	chromium, quit = chromedp.NewContext(allocator)
	defer quit()
	if err := chromedp.Do(chromium); err != nil {
		return fmt.Errorf("starting %s: %w", program, err)
	}
	m.Run()
	return nil
}

// eventually calls try until it returns nil, and otherwise returns its last error.
func eventually(try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
