package userdata

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/capkops/capkops/api/node"
)

// All that this file writes is printable ASCII, no line of it can be a MIME boundary and it has no
// placeholder, so it passes through cloud-init and any infrastructure provider unchanged.

const mimeBoundary = "--MIMEBOUNDARY"

// placeholder matches what Flatcar's coreos-cloudinit replaces anywhere in a script.
var placeholder = regexp.MustCompile(`\$((?:public|private)_ipv[46])`)

func isInert(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.ContainsRune("%+-./:=@_", c)
}

// quote returns one bash word, on one line, for any text without a NUL.
func quote(text string) string {
	if text != "" && !strings.ContainsFunc(text, func(c rune) bool { return !isInert(c) }) {
		return text
	}
	var word strings.Builder
	word.WriteString("$'")
	for _, c := range []byte(text) {
		switch {
		case c == '\'' || c == '\\':
			word.Write([]byte{'\\', c})
		case c == '\n':
			word.WriteString(`\n`)
		case c < ' ' || c > '~':
			fmt.Fprintf(&word, `\%03o`, c)
		default:
			word.WriteByte(c)
		}
	}
	return placeholder.ReplaceAllString(word.String(), `\044$1`) + "'"
}

func exports(variables []node.Variable) string {
	var lines strings.Builder
	for _, variable := range variables {
		lines.WriteString("export " + variable.Name + "=" + quote(variable.Value) + "\n")
	}
	return lines.String()
}

// feed writes a command that gets content on its standard input: readably if it can, else as base64.
func feed(script *strings.Builder, command string, content []byte) {
	const end = "__CAPKOPS_END"
	if isPlainText(content) && !bytes.Contains(content, []byte(end)) {
		fmt.Fprintf(script, "%s <<'%s'\n%s%[2]s\n", command, end, content)
		return
	}
	fmt.Fprintf(script, "base64 -d <<'%s' | %s\n%s%[1]s\n", end, command, base64Lines(content))
}

func isPlainText(content []byte) bool {
	for _, c := range content {
		if c > '~' || c < ' ' && c != '\n' && c != '\t' {
			return false
		}
	}
	return bytes.HasSuffix(content, []byte("\n")) && !bytes.Contains(content, []byte(mimeBoundary)) && !placeholder.Match(content)
}

func base64Lines(content []byte) []byte {
	const bytesPerLine = 720 // 960 characters, within MIME's limit of 998.
	var lines []byte
	for len(content) > 0 {
		n := min(len(content), bytesPerLine)
		lines, content = append(base64.StdEncoding.AppendEncode(lines, content[:n]), '\n'), content[n:]
	}
	return lines
}
