package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// run.sh copies this directory to _artifacts.
const transcriptsDir = "/lab/logs/transcripts"

// transcript is that of the running test. Tests run one at a time, but their commands need not.
var transcript struct {
	sync.Mutex
	file *os.File
	last string
}

// StartTranscript has each command that is run as a user would run it written to a file, with its
// output, until the result is called. The guides quote these files.
func StartTranscript(test string) (end func() error, err error) {
	if err := os.MkdirAll(transcriptsDir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(transcriptsDir, test+".txt"))
	if err != nil {
		return nil, err
	}
	transcribeTo(file)
	return func() error {
		transcribeTo(nil)
		return file.Close()
	}, nil
}

func transcribeTo(file *os.File) {
	transcript.Lock()
	defer transcript.Unlock()
	transcript.file, transcript.last = file, ""
}

// RunAsUser is Run for a command that belongs in the transcript.
func RunAsUser(ctx context.Context, command ...string) (string, error) {
	return asUser(command...).run(ctx)
}

var plainWord = regexp.MustCompile(`^[-\w=/.,:@+%]+$`)

func asUser(command ...string) invocation {
	words := slices.Clone(command)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return invocation{command: command, typed: strings.Join(words, " ")}
}

func scriptAsUser(script string) invocation {
	return invocation{command: bash(script), typed: strings.ReplaceAll(script, "\n", "\n$ ")}
}

// transcribe leaves out a repetition, of which a test that polls makes many.
func transcribe(typed, output string, failure error) error {
	entry := "$ " + typed + "\n" + output
	if failure != nil {
		entry += fmt.Sprintf("[%v]\n", failure)
	}
	transcript.Lock()
	defer transcript.Unlock()
	if transcript.file == nil || entry == transcript.last {
		return nil
	}
	transcript.last = entry
	_, err := fmt.Fprintln(transcript.file, entry)
	return err
}

// terminal gathers a command's standard output and standard error, as they arrive.
type terminal struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (t *terminal) Write(p []byte) (int, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.text.Write(p)
}
