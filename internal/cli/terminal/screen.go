package terminal

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Redraw replaces what a terminal shows with as much of a page as fits. Any other writer gets the whole page and an empty line.
// The page must already be safe to show.
func Redraw(out io.Writer, page string) error {
	width, height := size(out)
	if width < narrowest || height < 3 {
		_, err := io.WriteString(out, page+"\n")
		return err
	}
	var rows []string
	for line := range strings.Lines(page) {
		rest := []rune(strings.TrimSuffix(line, "\n"))
		for ; len(rest) > width; rest = rest[width:] {
			rows = append(rows, string(rest[:width]))
		}
		rows = append(rows, string(rest))
	}
	if len(rows) >= height { // The last row is the cursor's.
		rows = append(rows[:height-2], "… (the rest does not fit the window)")
	}
	const homeAndClear = "\x1b[H\x1b[J"
	_, err := io.WriteString(out, homeAndClear+strings.Join(rows, "\n")+"\n")
	return err
}

// narrowest is the width below which a terminal is taken not to know its own.
const narrowest = 40

// Width returns that of a terminal, and zero for any other writer.
func Width(out io.Writer) int {
	width, _ := size(out)
	return width
}

func size(out io.Writer) (width, height int) {
	if file, ok := out.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil {
			return width, height
		}
	}
	return 0, 0
}
