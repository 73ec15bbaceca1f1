package browser

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

//go:embed testdata/page.js
var pageScript string

// tab uses a console as a person does: it finds links, buttons and fields by their words. Its methods wait for what they need.
type tab struct {
	t       *testing.T
	ctx     context.Context
	site    *site
	watcher *watcher
	scope   string // is the selector of the elements in which controls are looked for
}

// newTab opens an empty tab. The test fails if any of its pages logs an error, opens a dialog or asks for anything but the console.
func newTab(t *testing.T, s *site) tab {
	t.Helper()
	w := &watcher{home: s.address}
	ctx, closeTab := chromedp.NewContext(chromium, chromedp.WithNewBrowserContext(), chromedp.WithListener(w.note))
	t.Cleanup(closeTab)
	t.Cleanup(func() { require.Empty(t, w.take()) }) // This runs first, since closing a tab breaks off its requests.
	require.NoError(t, chromedp.Do(ctx))
	b := tab{t, ctx, s, w, "body"}
	call(b, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	b.adopt(looks[0])
	return b
}

func call[P, R any](b tab, command cdp.Command[P, R], params P) R {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Call(ctx, command, params)
	require.NoError(b.t, err, command.Method)
	return result
}

func evaluate[T any](b tab, expression string) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// ask calls a function of page.js until it no longer throws. Each call is one step of the page's, so no refresh comes in between.
func ask[T any](b tab, function string, arguments ...any) (result T) {
	b.t.Helper()
	encoded, err := json.Marshal(append([]any{}, arguments...))
	require.NoError(b.t, err)
	expression := fmt.Sprintf("(%s)(%q).%s(...%s)", pageScript, b.scope, function, encoded)
	if err := eventually(func() (err error) {
		result, err = evaluate[T](b, expression)
		return err
	}); err != nil {
		text, _ := evaluate[string](b, "location.search + '\\n' + document.body.innerText.slice(0, 4000)")
		b.t.Fatalf("%s%.300s: %v\nThe page is %s", function, encoded, err, text)
	}
	return result
}

func (b tab) do(function string, arguments ...any) {
	b.t.Helper()
	ask[chromedp.Void](b, function, arguments...)
}

// in narrows the search for controls and text to the elements that match a selector.
func (b tab) in(selector string) tab {
	b.scope = selector
	return b
}

func (b tab) switchScriptsOff() {
	call(b, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
}

// open loads an address of the console, such as "?view=activity".
func (b tab) open(query string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, chromedp.Navigate(b.site.address+query)))
}

// follow clicks the first link or button whose words are name, or else begin with it, and waits for the next page.
func (b tab) follow(name string) {
	b.t.Helper()
	b.do("leaveBy", name)
	b.do("arrived")
}

// click is for a control that stays on the page, such as a box to tick.
func (b tab) click(name string) {
	b.t.Helper()
	b.do("click", name)
}

// fill types over what is in a field.
func (b tab) fill(label, text string) {
	b.t.Helper()
	b.do("select", label)
	b.typeOn(text)
}

// typeOn types wherever the cursor is.
func (b tab) typeOn(text string) {
	b.t.Helper()
	call(b, input.InsertText, input.InsertTextParams{Text: text})
}

// upload chooses a file for the page's one field that takes files.
func (b tab) upload(file string) {
	b.t.Helper()
	field := call(b, runtime.Evaluate, runtime.EvaluateParams{Expression: `document.querySelector("input[type=file]")`})
	call(b, dom.SetFileInputFiles, dom.SetFileInputFilesParams{Files: []string{file}, ObjectID: field.Result.ObjectID})
}

// choose picks an option of a list.
func (b tab) choose(label, option string) {
	b.t.Helper()
	b.do("choose", label, option)
}

// sees waits until the page shows all the texts. Any white space counts as one blank.
func (b tab) sees(texts ...string) {
	b.t.Helper()
	b.do("sees", texts)
}

// seesNo waits until the page no longer shows the text.
func (b tab) seesNo(text string) {
	b.t.Helper()
	b.do("seesNo", text)
}

// counts waits until that many elements match a selector.
func (b tab) counts(selector string, n int) {
	b.t.Helper()
	b.do("counts", selector, n)
}

// query returns the page's address, as open takes it.
func (b tab) query() string {
	b.t.Helper()
	return ask[string](b, "query")
}

// confirm confirms a proposal with the button of that name, and waits until the action has finished.
func (b tab) confirm(verb, reason string) {
	b.t.Helper()
	b.begin(verb, reason)
	b.in("#outcome .badge").sees("finished")
}

// begin is confirm without the wait.
func (b tab) begin(verb, reason string) {
	b.t.Helper()
	b.sees("What will happen")
	if reason != "" {
		b.fill("Reason", reason)
	}
	b.in("main form").follow(verb)
}

// download clicks a link or a button, and returns the file that the browser has saved.
func (b tab) download(name string) []byte {
	b.t.Helper()
	folder := b.t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: folder, BrowserContextID: chromedp.FromContext(b.ctx).BrowserContextID,
	})
	require.NoError(b.t, err)
	b.click(name)
	var content []byte
	require.NoError(b.t, eventually(func() error {
		// A file gets its own name only once it is whole.
		files, err := os.ReadDir(folder)
		if err != nil || len(files) != 1 || strings.HasSuffix(files[0].Name(), ".crdownload") || strings.HasPrefix(files[0].Name(), ".") {
			return fmt.Errorf("%q has saved %v (error: %w)", name, files, err)
		}
		content, err = os.ReadFile(filepath.Join(folder, files[0].Name()))
		return err
	}))
	return content
}
