package cli

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/capkops/capkops/internal/cli/term"
)

const outputTable = "table"

var outputs = []string{outputTable, "json", "yaml"}

func bindOutputFlag(command *cobra.Command, output *string) {
	command.Flags().StringVarP(output, "output", "o", outputTable, "`table|json|yaml`")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputs, cobra.ShellCompDirectiveNoFileComp)))
}

func checkOutputFlag(output string) error {
	if !slices.Contains(outputs, output) {
		return fmt.Errorf("--output is %q: make it table, json or yaml", output)
	}
	return nil
}

// encodeOutput takes a value whose text has been through term.Plain.
func encodeOutput(output string, value any) (string, error) {
	if output == "yaml" {
		text, err := yaml.Marshal(value)
		return string(text), err
	}
	text, err := json.MarshalIndent(value, "", "  ")
	return string(text) + "\n", err
}

func (s *session) printEncoded(output string, value any) error {
	text, err := encodeOutput(output, value)
	if err != nil {
		return err
	}
	s.out.Raw(text)
	return s.out.Err()
}

func headingCells(headings ...string) (cells []term.Cell) {
	for _, heading := range headings {
		cells = append(cells, term.Cell{Text: heading, Color: term.Bold})
	}
	return cells
}

// partition returns a first list that is never nil, since its key is always printed.
func partition[T any](items []T, second func(T) bool) (others, those []T) {
	others = []T{}
	for _, item := range items {
		if second(item) {
			those = append(those, item)
		} else {
			others = append(others, item)
		}
	}
	return others, those
}
