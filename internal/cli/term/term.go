// Package term prints lines and tables safely, with color on a terminal.
package term

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	xterm "golang.org/x/term"
)

// Color is an ANSI graphics code.
type Color string

// The colors in use.
const (
	None   Color = ""
	Bold   Color = "1"
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
	Cyan   Color = "36"
)

// ClearScreen is for Raw.
const ClearScreen = "\x1b[H\x1b[2J"

// Printer is the one way to the terminal. All that it prints goes through Plain, since much of it
// was written by a node or a tenant.
type Printer struct {
	w               io.Writer
	terminal, color bool
	err             error
}

// NewPrinter uses color if w is a terminal and NO_COLOR is not set.
func NewPrinter(w io.Writer) *Printer {
	file, isFile := w.(*os.File)
	terminal := isFile && xterm.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &Printer{w: w, terminal: terminal, color: terminal && os.Getenv("NO_COLOR") == ""}
}

// Redirect returns a Printer that writes to w what p would show.
func (p *Printer) Redirect(w io.Writer) *Printer { return &Printer{w: w, color: p.color} }

// IsTerminal reports whether the output is a terminal that understands escapes.
func (p *Printer) IsTerminal() bool { return p.terminal }

// Err is the first failure to write.
func (p *Printer) Err() error { return p.err }

// Plain spells out whatever a terminal would not simply show: escapes, line breaks, bidirectional marks.
func Plain(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// Shorten cuts text to at most limit characters.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return text
}

// Cell is text in one color.
type Cell struct {
	Text  string
	Color Color
}

// Raw writes text as it is, so it must have been made safe already.
func (p *Printer) Raw(text string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, text)
	}
}

// Cells prints one line.
func (p *Printer) Cells(cells ...Cell) {
	var line strings.Builder
	for _, c := range cells {
		if p.color && c.Color != None {
			fmt.Fprintf(&line, "\x1b[%sm%s\x1b[0m", c.Color, Plain(c.Text))
		} else {
			line.WriteString(Plain(c.Text))
		}
	}
	p.Raw(line.String() + "\n")
}

// Line prints one line in one color.
func (p *Printer) Line(c Color, format string, args ...any) {
	p.Cells(Cell{fmt.Sprintf(format, args...), c})
}

// Table aligns its columns itself, because tabwriter counts color as width.
func (p *Printer) Table(rows [][]Cell) {
	width := func(c Cell) int { return utf8.RuneCountInString(Plain(c.Text)) }
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], width(c))
		}
	}
	for _, row := range rows {
		var padded []Cell
		for i, c := range row {
			padded = append(padded, c, Cell{Text: strings.Repeat(" ", widths[i]-width(c)+3)})
		}
		p.Cells(padded[:len(padded)-1]...)
	}
}

// Lines splits text at its line breaks.
func Lines(text []byte) []string {
	if len(text) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
}
