package preview

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/summary"
)

const (
	maxSettings  = 30
	maxDiffLines = 40
)

// lines are printed one under the other.
type lines []term.Cell

func (l *lines) add(c term.Color, format string, args ...any) {
	*l = append(*l, term.Cell{Text: fmt.Sprintf(format, args...), Color: c})
}

func (l lines) atMost(limit int) lines {
	if len(l) <= limit {
		return l
	}
	shown := slices.Clone(l[:limit])
	shown.add(term.Yellow, "and %d more lines; --verbose shows all", len(l)-limit)
	return shown
}

func (l lines) indented() lines {
	indented := slices.Clone(l)
	for i := range indented {
		indented[i].Text = "  " + indented[i].Text
	}
	return indented
}

// comparison is the way from one configuration to another, as a person reads it.
type comparison struct {
	before, after summary.Summary
	spec          *bootstrapv1.KopsConfigSpec
	// version, if set, replaces the Kubernetes version of after.
	version string
	verbose bool
}

func (c comparison) describe() (out lines) {
	out = c.versions()
	if c.verbose {
		out = append(out, c.sections()...)
	} else {
		out = append(out, c.settings().atMost(maxSettings)...)
	}
	if out = append(out, c.files()...); len(out) == 0 {
		out.add(term.None, "the configuration changes only in digests or in the order of fields; --verbose shows more")
	}
	if c.version != "" {
		out.add(term.Yellow, "Note: what else comes with %s is not known until the manager has rendered it.", c.version)
	}
	if c.spec.ConfigSource == bootstrapv1.ConfigSourceServed {
		out.add(term.Yellow, "Note: kops-controller hands a Served node its dockerconfig, so a change in that is not shown.")
	}
	return out
}

func (c comparison) versions() (out lines) {
	was, is := keyed(c.before["versions"], ": "), keyed(c.after["versions"], ": ")
	if to := cmp.Or[any](orNil(c.version), is["kubernetes"]); was["kubernetes"] != to {
		out.add(term.Bold, "Kubernetes: %s -> %s", was["kubernetes"], to)
	}
	if was["kops"] != is["kops"] {
		out.add(term.Bold, "kOps: %s -> %s", was["kops"], is["kops"])
	}
	return out
}

func orNil(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// keyed reads lines of a name and a value.
func keyed(section []byte, separator string) map[string]any {
	values := map[string]any{}
	for _, line := range term.Lines(section) {
		name, value, _ := strings.Cut(line, separator)
		values[name] = value
	}
	return values
}

func (c comparison) settings() (out lines) {
	differs := func(section string) bool { return !bytes.Equal(c.before[section], c.after[section]) }
	was, is := c.before.NodeupConfig(), c.after.NodeupConfig()
	downloads := !sameValue(was["Assets"], is["Assets"]) || !sameValue(was["images"], is["images"])
	out.compare(nil, readable(was), readable(is))
	out.compare([]string{"boot"}, readable(c.before.BootConfig()), readable(c.after.BootConfig()))
	out.compare([]string{"environment"}, keyed(c.before["environment"], "="), keyed(c.after["environment"], "="))
	d := change.Diff(c.before, c.after)
	for _, other := range []struct {
		changed bool
		text    string
	}{
		{d.Agent, "the agent changes"},
		{d.TrustedKeys, "the keys that the agent trusts change"},
		{differs("trust") && !d.TrustedKeys, "the signer of the node's certificates changes"},
		{!differs("versions") && (downloads || differs("artefacts") && !d.Agent), "nodeup or what it downloads changes"},
		{differs("first-boot-commands"), "the first-boot commands change"},
	} {
		if other.changed {
			out.add(term.None, "%s", other.text)
		}
	}
	return out
}

func (c comparison) files() (out lines) {
	was, is := c.before.FileInfos(), c.after.FileInfos()
	for _, name := range keysOfBoth(was, is) {
		before, had := was[name]
		after, has := is[name]
		switch {
		case !has:
			out.add(term.None, "file %s is removed", name)
			continue
		case !had:
			out.add(term.None, "file %s is added (%s)", name, after.Access)
		case before.Access != after.Access:
			out.add(term.None, "file %s: %s -> %s", name, before.Access, after.Access)
		}
		if before.Fingerprint == after.Fingerprint {
			continue
		}
		if had {
			out.add(term.None, "file %s changes", name)
		}
		out = append(out, c.textDiff(name, had).indented()...)
	}
	return out
}

func (c comparison) textDiff(name string, had bool) (out lines) {
	inline := slices.ContainsFunc(c.spec.Files, func(file bootstrapv1.File) bool { return path.Clean(file.Path) == name && file.ContentFrom == nil })
	before, knowsBefore := c.before.Text(name)
	after, knowsAfter := c.after.Text(name)
	switch {
	case !inline:
		out.add(term.None, "its content is a secret, and is not shown")
		return out
	case !knowsAfter:
		out.add(term.Yellow, "its text is not shown: the manager keeps at most %d KiB of a file, and %d KiB in all", summary.MaxTextBytes>>10, summary.MaxAllTextsBytes>>10)
		return out
	case had && !knowsBefore:
		out.add(term.Yellow, "its old text is not known: an earlier release of capkops kept none, or it came from a Secret, or it was too large")
		return out
	}
	// A terminal shows a tab as it does spaces.
	split := func(text []byte) []string { return term.Lines(bytes.ReplaceAll(text, []byte("\t"), []byte("    "))) }
	if out = unified(split(before), split(after)); len(out) == 0 && had {
		out.add(term.None, "only its tabs or its last line break change")
	}
	if c.verbose {
		return out
	}
	for i := range out {
		out[i].Text = term.Shorten(out[i].Text, 200)
	}
	return out.atMost(maxDiffLines)
}

// sections is a unified diff of the two summaries.
func (c comparison) sections() (out lines) {
	hidden := false
	for _, section := range summary.Sections {
		diff := unified(term.Lines(c.before[section]), term.Lines(c.after[section]))
		if len(diff) > 0 {
			out.add(term.Bold, "--- installed/%s", section)
			out.add(term.Bold, "+++ target/%s", section)
		}
		for _, line := range diff {
			hidden = hidden || line.Color != term.None && summary.Fingerprint.MatchString(line.Text)
			out.add(line.Color, "%s", mask(line.Text))
		}
	}
	if hidden {
		out.add(term.Yellow, "Note: <hidden> replaces contents, commands and credentials. Where two lines look alike, the hidden part changes.")
	}
	return out
}

func mask(text string) string { return summary.Fingerprint.ReplaceAllLiteralString(text, "<hidden>") }

func unified(a, b []string) (out lines) {
	show := func(sign string, c term.Color, texts []string) {
		for _, text := range texts {
			out.add(c, "%s%s", sign, text)
		}
	}
	if slices.Equal(a, b) {
		return nil
	}
	for _, hunk := range difflib.NewMatcherWithJunk(a, b, false, nil).GetGroupedOpCodes(3) {
		first, last := hunk[0], hunk[len(hunk)-1]
		out.add(term.Cyan, "@@ -%s +%s @@", hunkRange(first.I1, last.I2), hunkRange(first.J1, last.J2))
		for _, op := range hunk {
			if op.Tag == 'e' {
				show(" ", term.None, a[op.I1:op.I2])
				continue
			}
			show("-", term.Red, a[op.I1:op.I2])
			show("+", term.Green, b[op.J1:op.J2])
		}
	}
	return out
}

func hunkRange(from, to int) string { return fmt.Sprintf("%d,%d", min(from+1, to), to-from) }
