package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
)

func file(name string, size int64) tar.Header { return tar.Header{Name: name, Mode: 0o644, Size: size} }

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

func pack(g Gomega, format string, headers []tar.Header) []byte {
	var packed bytes.Buffer
	if format == "zip" {
		writer := zip.NewWriter(&packed)
		for _, h := range headers {
			header := &zip.FileHeader{Name: h.Name, Method: zip.Deflate}
			header.SetMode(h.FileInfo().Mode())
			entry, err := writer.CreateHeader(header)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(entry.Write(append(make([]byte, h.Size), h.Linkname...))).Error().NotTo(HaveOccurred())
		}
		g.Expect(writer.Close()).To(Succeed())
		return packed.Bytes()
	}
	compressor := gzip.NewWriter(&packed)
	writer := tar.NewWriter(compressor)
	if format == "tar" {
		writer = tar.NewWriter(&packed)
	}
	for _, h := range headers {
		g.Expect(writer.WriteHeader(&h)).To(Succeed())
		g.Expect(writer.Write(make([]byte, h.Size))).Error().NotTo(HaveOccurred())
	}
	g.Expect(writer.Close()).To(Succeed())
	if format == "tar.gz" {
		g.Expect(compressor.Close()).To(Succeed())
	}
	return packed.Bytes()
}

func walk(t *testing.T, content []byte, how node.Archive) (entries []Entry, read int64, err error) {
	name := filepath.Join(t.TempDir(), "archive")
	NewWithT(t).Expect(os.WriteFile(name, content, 0o600)).To(Succeed())
	err = Walk(name, how, func(entry Entry, content io.Reader) error {
		n, err := io.Copy(io.Discard, content)
		entries, read = append(entries, entry), read+n
		return err
	})
	return entries, read, err
}

func TestWalk(t *testing.T) {
	for _, format := range []string{"tar", "tar.gz", "zip"} {
		g := NewWithT(t)
		content := pack(g, format, []tar.Header{
			{Typeflag: tar.TypeDir, Name: "./top/", Mode: 0o755}, {Typeflag: tar.TypeDir, Name: "top/bin/", Mode: 0o755},
			{Name: "top/bin/tool", Mode: 0o6777, Size: 60}, link(tar.TypeSymlink, "top/lib/alias", "../bin/tool"), file("top/..data", 40),
		})
		entries, read, err := walk(t, content, node.Archive{Format: format, MaxBytes: 111, StripComponents: 1})
		g.Expect(err).NotTo(HaveOccurred(), format)
		g.Expect(read).To(BeEquivalentTo(100))
		g.Expect(entries).To(Equal([]Entry{
			{"bin", Dir, 0o755, ""}, {"bin/tool", File, 0o755, ""}, {"lib/alias", Symlink, 0, "../bin/tool"}, {"..data", File, 0o644, ""},
		}), format)

		_, _, err = walk(t, content[:len(content)/3], node.Archive{Format: format, MaxBytes: 111})
		g.Expect(err).To(HaveOccurred(), "a %s that is cut short", format)
	}
}

func TestRefusals(t *testing.T) {
	var many []tar.Header
	for i := range MaxEntries + 1 {
		many = append(many, file(fmt.Sprint(i), 0))
	}
	for name, c := range map[string]struct {
		headers []tar.Header
		cause   string
		onlyTar bool
	}{
		"a parent":                    {headers: []tar.Header{file("../x", 1)}, cause: "not a plain path"},
		"a parent further in":         {headers: []tar.Header{file("a/../../x", 1)}, cause: "not a plain path"},
		"an absolute name":            {headers: []tar.Header{file("/x", 1)}, cause: "not a plain path"},
		"a new line":                  {headers: []tar.Header{file("a\nb", 1)}, cause: "not a plain path"},
		"an absolute link":            {headers: []tar.Header{link(tar.TypeSymlink, "l", "/x")}, cause: "outside"},
		"a link that climbs":          {headers: []tar.Header{link(tar.TypeSymlink, "a/l", "../../x")}, cause: "outside"},
		"a link that climbs by links": {headers: []tar.Header{link(tar.TypeSymlink, "here", "."), link(tar.TypeSymlink, "l", "here/..")}, cause: "outside"},
		"a file under a link":         {headers: []tar.Header{link(tar.TypeSymlink, "l", "a"), file("l/x", 1)}, cause: "not a directory"},
		"a link over a directory":     {headers: []tar.Header{file("a/x", 1), link(tar.TypeSymlink, "a", "b")}, cause: "same name"},
		"a file over a link":          {headers: []tar.Header{link(tar.TypeSymlink, "l", "a"), file("./l", 1)}, cause: "same name"},
		"a pipe":                      {headers: []tar.Header{{Typeflag: tar.TypeFifo, Name: "p"}}, cause: "not a file"},
		"one large file":              {headers: []tar.Header{file("x", 1<<20)}, cause: "maxBytes"},
		"one byte too many":           {headers: []tar.Header{file("x", 50), file("y", 51)}, cause: "maxBytes"},
		"too many entries":            {headers: many, cause: "4096 entries"},
		"a hard link to the host":     {headers: []tar.Header{link(tar.TypeLink, "l", "/x")}, cause: "no earlier file", onlyTar: true},
		"hard links that add up":      {headers: []tar.Header{file("x", 60), link(tar.TypeLink, "l", "x")}, cause: "maxBytes", onlyTar: true},
	} {
		for _, format := range []string{"tar.gz", "zip"} {
			if c.onlyTar && format == "zip" {
				continue
			}
			t.Run(name+" in a "+format, func(t *testing.T) {
				g := NewWithT(t)
				entries, read, err := walk(t, pack(g, format, c.headers), node.Archive{Format: format, MaxBytes: 100})
				g.Expect(err).To(MatchError(ContainSubstring(c.cause)))
				g.Expect(entries).To(HaveLen(len(c.headers) - 1))
				g.Expect(read).To(BeNumerically("<=", 100))
			})
		}
	}
}

func TestAZipThatUnderstatesItsSize(t *testing.T) {
	g := NewWithT(t)
	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	header := &zip.FileHeader{Name: "x", CompressedSize64: 1 << 16, UncompressedSize64: 10}
	header.SetMode(fs.FileMode(0o644))
	entry, err := writer.CreateRaw(header)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(entry.Write(make([]byte, 1<<16))).Error().NotTo(HaveOccurred())
	g.Expect(writer.Close()).To(Succeed())
	_, read, err := walk(t, packed.Bytes(), node.Archive{Format: "zip", MaxBytes: 100})
	g.Expect(err).To(MatchError(zip.ErrFormat))
	g.Expect(read).To(BeNumerically("<=", 10))
}
