package packages

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/problem"
)

const (
	unitDirectory         = "/etc/systemd/system/"
	defaultTimeoutSeconds = 60
	digestLength          = 32
	// maxBodySize keeps a run's packages, as JSON, well within a Secret.
	maxBodySize = 768 << 10
)

type renderKey struct {
	request *Request
	version *bootstrapv1.PackageVersion
	// architecture is empty if the version has nothing that is only for the node's.
	architecture string
}

// rendering is what planning needs to know of a version with its values filled in. It holds no
// file contents, which may be a hundred times the size of their templates.
type rendering struct {
	renderKey
	record bootstrapv1.InstalledPackage
	// paths leave out what archives hold, which only the agent sees.
	paths []string
	// size is that of the body as JSON.
	size    int
	problem *problem.Problem
}

func (c *Catalog) render(request *Request, v *bootstrapv1.PackageVersion, architecture string) *rendering {
	// A Node may report any architecture, and must not be able to grow the cache by that.
	if !namesArchitecture(v, architecture) {
		architecture = ""
	}
	key := renderKey{request, v, architecture}
	if r, ok := c.rendered[key]; ok {
		return r
	}
	r := &rendering{renderKey: key}
	if r.problem = r.prepare(); r.problem != nil {
		r.problem.Message = fmt.Sprintf("%s %s: %s", request.Spec.PackageName, v.Version, r.problem.Message)
	}
	c.rendered[key] = r
	return r
}

func namesArchitecture(v *bootstrapv1.PackageVersion, architecture string) bool {
	return slices.ContainsFunc(v.Files, func(f bootstrapv1.PackageFile) bool { return f.Architecture == architecture }) ||
		slices.ContainsFunc(v.Units, func(u bootstrapv1.PackageUnit) bool { return u.Architecture == architecture }) ||
		slices.ContainsFunc(v.Artifacts, func(a bootstrapv1.PackageArtifact) bool { return a.Architecture == architecture })
}

func (r *rendering) prepare() *problem.Problem {
	if fault := checkValues(r.version.Values, r.request.Spec.Values); fault != nil {
		return fault
	}
	body, sources := r.outline()
	if fault := r.measure(body, sources); fault != nil {
		return fault
	}
	r.fill(body.Files, sources)
	// Another mirror of the same bytes is no reason to install again.
	for i := range body.Artifacts {
		body.Artifacts[i].URLs = nil
	}
	r.record = bootstrapv1.InstalledPackage{
		Name: r.request.Spec.PackageName, Version: r.version.Version, Digest: digest([]byte("["), encode(body), []byte("]\n"))[:digestLength],
		Disruption: cmp.Or(r.version.Disruption, bootstrapv1.DisruptionDrain), Requires: r.version.Requires,
	}
	return nil
}

// measure sets the paths and the size. It fills no template, so what is too large is never produced.
func (r *rendering) measure(outline node.Package, sources []bootstrapv1.PackageFile) *problem.Problem {
	r.size = len(encode(outline)) + digestLength
	values := r.values()
	var largest struct {
		path bootstrapv1.PackagePath
		size int
	}
	for _, f := range sources {
		size, fault := values.measure(f)
		if fault != nil {
			return fault
		}
		r.size, r.paths = r.size+base64.StdEncoding.EncodedLen(size), append(r.paths, string(f.Path))
		if size > largest.size {
			largest.path, largest.size = f.Path, size
		}
	}
	for _, a := range outline.Artifacts {
		if a.Archive.Format == "" {
			r.paths = append(r.paths, a.Path)
		}
	}
	for outer := range overlaps(appendClaims(nil, "", r.paths), comparePaths) {
		return problem.New(bootstrapv1.PackageInvalidReason, "it claims %s twice: fix it in a new bundle", outer.path)
	}
	if r.size <= maxBodySize {
		return nil
	}
	cause := fmt.Sprintf("with its values filled in it comes to %d KiB once encoded, and a node can be sent at most %d KiB", kibibytes(r.size), kibibytes(maxBodySize))
	if largest.size > 0 {
		cause += fmt.Sprintf("; its largest file, %s, has %d KiB", largest.path, kibibytes(largest.size))
	}
	return problem.New(bootstrapv1.PackageInvalidReason, "%s: shorten spec.values, or move text into an artifact in a new bundle", cause)
}

func kibibytes(size int) int { return (size + 1023) >> 10 }

// body renders a version that has no problem.
func (r *rendering) body() node.Package {
	body, sources := r.outline()
	r.fill(body.Files, sources)
	body.Digest = r.record.Digest
	return body
}

func (r *rendering) fill(files []node.File, sources []bootstrapv1.PackageFile) {
	values := r.values()
	for i, f := range sources {
		files[i].Content = values.fill(f)
	}
}

func (r *rendering) values() templateValues {
	return newTemplateValues(r.version.Values, r.request.Spec.Values)
}

// outline returns the body with no digest and with empty files, and the source of each of those.
func (r *rendering) outline() (body node.Package, sources []bootstrapv1.PackageFile) {
	v := r.version
	body = node.Package{
		Name: string(r.request.Spec.PackageName), Version: string(v.Version),
		Install: script(v.Install), Uninstall: script(v.Uninstall), Health: script(v.Health),
	}
	applies := func(architecture string) bool { return architecture == "" || architecture == r.architecture }
	for _, f := range v.Files {
		if applies(f.Architecture) {
			sources = append(sources, f)
		}
	}
	for _, u := range v.Units {
		if !applies(u.Architecture) {
			continue
		}
		sources = append(sources, bootstrapv1.PackageFile{Path: bootstrapv1.PackagePath(unitDirectory + u.Name), Content: u.Content})
		if ptr.Deref(u.Start, true) {
			body.Start = append(body.Start, u.Name)
		}
	}
	for _, f := range sources {
		body.Files = append(body.Files, node.File{Path: string(f.Path), Mode: mode(f.Mode, "0644"), Content: []byte{}})
	}
	for _, a := range v.Artifacts {
		if applies(a.Architecture) {
			body.Artifacts = append(body.Artifacts, artifact(a))
		}
	}
	return body, sources
}

func artifact(a bootstrapv1.PackageArtifact) node.PackageArtifact {
	result := node.PackageArtifact{
		Artifact: node.Artifact{Architecture: a.Architecture, URLs: slices.Clone(a.URLs), SHA256: strings.ToLower(a.SHA256)},
		Path:     string(a.Path),
		Archive:  node.Archive{Format: a.Archive.Format, MaxBytes: a.Archive.MaxBytes, StripComponents: int(a.Archive.StripComponents)},
	}
	if a.Archive.Format == "" {
		result.Mode = mode(a.Mode, "0755")
	}
	return result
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
