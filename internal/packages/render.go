package packages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/problem"
)

const (
	unitFolder            = "/etc/systemd/system/"
	defaultValuePattern   = `[A-Za-z0-9_.,:/@=+-]*`
	defaultTimeoutSeconds = 60
	// maxBodySize keeps a run's packages, as JSON, well within a Secret.
	maxBodySize = 768 << 10
)

var (
	// placeholder also matches the start of a malformed one, so that a slip is not written to a node.
	placeholder = regexp.MustCompile(`\{\{ *values\.(?:(\w+) *(?:\| *(json|shell) *)?\}\})?`)
	// systemdPath matches where a value could become part of a unit.
	systemdPath = regexp.MustCompile(`^/(etc|run|lib|usr/lib|usr/local/lib)/systemd/`)
)

type renderKey struct {
	wish         *Request
	version      bootstrapv1.SemanticVersion
	architecture string
}

// rendering is a version made ready for an agent. Nodes that are alike share one.
type rendering struct {
	body   node.Package
	record bootstrapv1.InstalledPackage
	// paths leave out what archives hold, which only the agent sees.
	paths   []string
	size    int
	problem *problem.Problem
}

func (c *Catalog) render(w *Request, v *bootstrapv1.PackageVersion, architecture string) *rendering {
	key := renderKey{w, v.Version, architecture}
	if r, ok := c.rendered[key]; ok {
		return r
	}
	r := &rendering{}
	if r.problem = r.fill(w, v, architecture); r.problem != nil {
		r.problem.Message = fmt.Sprintf("%s %s: %s", w.Spec.PackageName, v.Version, r.problem.Message)
	}
	c.rendered[key] = r
	return r
}

func (r *rendering) fill(w *Request, v *bootstrapv1.PackageVersion, architecture string) *problem.Problem {
	values, fault := settleValues(v.Values, w.Spec.Values)
	if fault != nil {
		return fault
	}
	r.body = node.Package{
		Name: string(w.Spec.PackageName), Version: string(v.Version),
		Install: script(v.Install), Uninstall: script(v.Uninstall), Health: script(v.Health),
	}
	here := func(given string) bool { return given == "" || given == architecture }
	for _, f := range v.Files {
		if !here(f.Architecture) {
			continue
		}
		content, fault := fileContent(f, values)
		if fault != nil {
			return fault
		}
		r.addFile(string(f.Path), mode(f.Mode, "0644"), content)
	}
	for _, u := range v.Units {
		if !here(u.Architecture) {
			continue
		}
		r.addFile(unitFolder+u.Name, 0o644, u.Content)
		if ptr.Deref(u.Start, true) {
			r.body.Start = append(r.body.Start, u.Name)
		}
	}
	artifacts := slices.DeleteFunc(slices.Clone(v.Artifacts), func(a bootstrapv1.PackageArtifact) bool { return !here(a.Architecture) })
	for _, a := range artifacts {
		r.addArtifact(a)
	}
	// Another mirror of the same bytes is no reason to install again.
	r.body.Digest = digest(r.body)[:32]
	for i, a := range artifacts {
		r.body.Artifacts[i].URLs = a.URLs
	}
	r.record = bootstrapv1.InstalledPackage{
		Name: w.Spec.PackageName, Version: v.Version, Digest: r.body.Digest,
		Disruption: cmp.Or(v.Disruption, bootstrapv1.DisruptionDrain), Requires: v.Requires,
	}
	return r.check()
}

func (r *rendering) addFile(path string, mode uint32, content string) {
	r.body.Files, r.paths = append(r.body.Files, node.File{Path: path, Mode: mode, Content: []byte(content)}), append(r.paths, path)
}

func (r *rendering) addArtifact(a bootstrapv1.PackageArtifact) {
	artifact := node.PackageArtifact{
		Artifact: node.Artifact{Architecture: a.Architecture, SHA256: strings.ToLower(a.SHA256)},
		Path:     string(a.Path),
		Archive:  node.Archive{Format: a.Archive.Format, MaxBytes: a.Archive.MaxBytes, StripComponents: int(a.Archive.StripComponents)},
	}
	if a.Archive.Format == "" {
		artifact.Mode, r.paths = mode(a.Mode, "0755"), append(r.paths, artifact.Path)
	}
	r.body.Artifacts = append(r.body.Artifacts, artifact)
}

func (r *rendering) check() *problem.Problem {
	for i := range r.paths {
		if shared := overlap(r.paths[:i], r.paths[i:i+1]); shared != "" {
			return problem.New(bootstrapv1.PackageInvalidReason, "it claims %s twice: mend it in a new bundle", shared)
		}
	}
	encoded, _ := json.Marshal(r.body) // API types always encode.
	if r.size = len(encoded); r.size > maxBodySize {
		return tooLarge()
	}
	return nil
}

func tooLarge() *problem.Problem {
	return problem.New(bootstrapv1.PackageInvalidReason, "its text comes to more than %d KiB once encoded: move files into an artefact", maxBodySize>>10)
}

// overlap returns a path that both lists claim, as a file or as a file's folder.
func overlap(first, second []string) string {
	for _, a := range first {
		for _, b := range second {
			if short, long := min(a, b), max(a, b); strings.HasPrefix(long, short) && (a == b || long[len(short)] == '/') {
				return short
			}
		}
	}
	return ""
}

func mode(given, fallback string) uint32 {
	bits, _ := strconv.ParseUint(cmp.Or(given, fallback), 8, 32) // The CRD has checked it.
	return uint32(bits)
}

func script(command bootstrapv1.PackageCommand) node.Script {
	if command.Run == "" {
		return node.Script{}
	}
	return node.Script{Text: command.Run, Timeout: time.Duration(cmp.Or(command.TimeoutSeconds, defaultTimeoutSeconds)) * time.Second}
}

// settleValues never repeats a value in a problem: someone may have put a secret there.
func settleValues(declared []bootstrapv1.PackageValue, given map[string]bootstrapv1.PackageText) (map[string]string, *problem.Problem) {
	values := map[string]string{}
	for _, d := range declared {
		value, ok := given[d.Name]
		if !ok && d.Default == nil {
			return nil, problem.New(bootstrapv1.PackageValuesInvalidReason, "it needs spec.values.%s: set it", d.Name)
		} else if !ok {
			value = *d.Default
		}
		text := cmp.Or(d.Pattern, defaultValuePattern)
		pattern, err := regexp.Compile(text)
		if err != nil {
			return nil, problem.New(bootstrapv1.PackageInvalidReason, "the pattern of its value %s is malformed (%v): mend it in a new bundle", d.Name, err)
		}
		pattern.Longest()
		if span := pattern.FindStringIndex(string(value)); !slices.Equal(span, []int{0, len(value)}) || strings.ContainsFunc(string(value), unicode.IsControl) {
			return nil, problem.New(bootstrapv1.PackageValuesInvalidReason, "make spec.values.%s one line that matches %s", d.Name, text)
		}
		values[d.Name] = string(value)
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, known := values[name]; !known {
			return nil, problem.New(bootstrapv1.PackageValuesInvalidReason, "it has no value %.64q: give only %q", name, slices.Sorted(maps.Keys(values)))
		}
	}
	return values, nil
}

// fileContent fills a template in one pass, so that nothing in a value is read as a placeholder.
func fileContent(f bootstrapv1.PackageFile, values map[string]string) (content string, fault *problem.Problem) {
	if f.Template == "" {
		return f.Content, nil
	}
	if systemdPath.MatchString(path.Clean(string(f.Path))) {
		return "", problem.New(bootstrapv1.PackageInvalidReason, "%s is systemd's and cannot be a template: give the unit its values through an EnvironmentFile", f.Path)
	}
	size := 0
	content = placeholder.ReplaceAllStringFunc(f.Template, func(text string) string {
		parts := placeholder.FindStringSubmatch(text)
		value, known := values[parts[1]]
		if size += len(value); size > maxBodySize {
			fault = tooLarge()
			return ""
		}
		if !known {
			fault = problem.New(bootstrapv1.PackageInvalidReason, "the template of %s has a placeholder that is malformed or not declared, %.80q: mend it in a new bundle", f.Path, text)
		}
		return quote(value, parts[2])
	})
	return content, fault
}

func quote(value, form string) string {
	switch form {
	case "json":
		encoded, _ := json.Marshal(value) // A string always encodes.
		return string(encoded)
	case "shell":
		// systemd's EnvironmentFile reads this form as a shell does.
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
	}
	return value
}
