package browser

import (
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// look is a way to show a page.
type look struct {
	name, scheme string
	width        int64
}

// looks begins with the one in which the tests work.
var looks = []look{{"light", "light", 1280}, {"dark", "dark", 1280}, {"narrow", "light", 390}}

func (b tab) adopt(l look) {
	b.t.Helper()
	call(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: l.scheme}}})
	call(b, emulation.SetDeviceMetricsOverride, emulation.SetDeviceMetricsOverrideParams{Width: l.width, Height: 800, DeviceScaleFactor: 1})
	b.do("looks", l.scheme, l.width)
}

// audit fails the test if, in any look, the page scrolls sideways or axe-core has a serious or critical finding.
func (b tab) audit(name string) {
	b.t.Helper()
	assert.Empty(b.t, b.findings(name), name)
}

func (b tab) findings(name string) (findings []string) {
	b.t.Helper()
	_, err := evaluate[chromedp.Void](b, "if (!window.axe) {"+axeSource+"\n}")
	require.NoError(b.t, err)
	for _, l := range looks {
		b.adopt(l)
		b.photograph(name + "-" + l.name)
		for _, finding := range ask[[]string](b, "audit") {
			findings = append(findings, l.name+": "+finding)
		}
	}
	b.adopt(looks[0])
	return findings
}

// photograph saves a picture of the whole page, if MILLRACE_TEST_PICTURES names a folder.
func (b tab) photograph(name string) {
	b.t.Helper()
	if folder := os.Getenv("MILLRACE_TEST_PICTURES"); folder != "" {
		size := call(b, page.GetLayoutMetrics, chromedp.Void{}).CSSContentSize
		picture := call(b, page.CaptureScreenshot, page.CaptureScreenshotParams{
			CaptureBeyondViewport: new(true), Clip: &page.Viewport{Width: size.Width, Height: size.Height, Scale: 1},
		})
		require.NoError(b.t, os.WriteFile(filepath.Join(folder, name+".png"), picture.Data, 0o600))
	}
}
