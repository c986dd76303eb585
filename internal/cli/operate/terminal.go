package operate

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

type colour string

const (
	none   colour = ""
	bold   colour = "1"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"

	clearScreen = "\x1b[H\x1b[2J"
)

// printer is the one way to the terminal. All that it prints goes through plain, since much of it
// was written by a node or a tenant.
type printer struct {
	w                io.Writer
	terminal, colour bool
	// err is the first failure to write.
	err error
}

func newPrinter(w io.Writer) *printer {
	file, isFile := w.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &printer{w: w, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// plain spells out whatever a terminal would not simply show: escapes, line breaks, bidirectional marks.
func plain(text string) string {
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

func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return text
}

type cell struct {
	text   string
	colour colour
}

func (p *printer) raw(text string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, text)
	}
}

func (p *printer) cells(cells ...cell) {
	var line strings.Builder
	for _, c := range cells {
		if p.colour && c.colour != none {
			fmt.Fprintf(&line, "\x1b[%sm%s\x1b[0m", c.colour, plain(c.text))
		} else {
			line.WriteString(plain(c.text))
		}
	}
	p.raw(line.String() + "\n")
}

func (p *printer) line(c colour, format string, args ...any) {
	p.cells(cell{fmt.Sprintf(format, args...), c})
}

// table aligns its columns itself, because tabwriter counts colour as width.
func (p *printer) table(rows [][]cell) {
	width := func(c cell) int { return utf8.RuneCountInString(plain(c.text)) }
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], width(c))
		}
	}
	for _, row := range rows {
		var padded []cell
		for i, c := range row {
			padded = append(padded, c, cell{text: strings.Repeat(" ", widths[i]-width(c)+3)})
		}
		p.cells(padded[:len(padded)-1]...)
	}
}

// retrier rides out an API server that is away for a while, and says so once.
type retrier struct {
	out  *printer
	away bool
}

func (r *retrier) tolerate(err error) error {
	if lasting(err) {
		return err
	}
	if err != nil && !r.away {
		r.out.line(yellow, "Warning: %v; trying again", err)
	}
	r.away = err != nil
	return nil
}
