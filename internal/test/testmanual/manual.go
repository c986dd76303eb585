// Package testmanual reads the manual, for tests that hold it to the product.
package testmanual

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// Page is a Markdown file.
type Page struct{ Path, Text string }

// Pages reads the README, the guide for contributors and docs/ of the checkout at root.
func Pages(root string) ([]Page, error) {
	top, topErr := filepath.Glob(filepath.Join(root, "*.md"))
	docs, docsErr := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	nested, nestedErr := filepath.Glob(filepath.Join(root, "docs", "*", "*.md"))
	if len(top) == 0 || len(docs) == 0 || len(nested) == 0 {
		return nil, errors.Join(errors.New(root+" has no manual"), topErr, docsErr, nestedErr)
	}
	var pages []Page
	for _, path := range slices.Concat(top, docs, nested) {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		pages = append(pages, Page{Path: path, Text: string(text)})
	}
	return pages, nil
}

var fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")

// Blocks returns the page's fenced blocks of one language.
func (p Page) Blocks(language string) []string {
	var blocks []string
	for _, match := range fenced.FindAllStringSubmatch(p.Text, -1) {
		if match[1] == language {
			blocks = append(blocks, match[2])
		}
	}
	return blocks
}

// Prose is the page without its fenced blocks.
func (p Page) Prose() string { return fenced.ReplaceAllString(p.Text, "") }
