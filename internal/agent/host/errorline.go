package host

import (
	"regexp"
	"slices"
	"strings"
)

// errorPatterns are ranked: why a process gave up, its other errors, its warnings, and last
// what systemd saw of it.
var errorPatterns = []*regexp.Regexp{
	regexp.MustCompile(`^F\d{4} |"command failed"|^panic: |^[Ee]rror: |^containerd: |level=fatal|Failed to execute |Failed at step `),
	regexp.MustCompile(`^E\d{4} |level=error`),
	regexp.MustCompile(`^W\d{4} `),
	regexp.MustCompile(`Main process exited`),
}

var (
	klogHeader     = regexp.MustCompile(`^[IWEF]\d{4} [^\]]*\] `)
	systemdMessage = regexp.MustCompile(`^(Start|Stopp)(ed|ing) |^\S+\.service: `)
)

// ErrorLine picks from a log the line that best explains a failure.
func ErrorLine(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	slices.Reverse(lines)
	for i, pattern := range errorPatterns {
		found := slices.IndexFunc(lines, pattern.MatchString)
		if i == len(errorPatterns)-1 {
			// A process's last line, in whatever form, says more than its exit status.
			if own := slices.IndexFunc(lines, isOwnOutput); own >= 0 {
				found = own
			}
		}
		if found >= 0 {
			return klogHeader.ReplaceAllString(lines[found], "")
		}
	}
	return ""
}

func isOwnOutput(line string) bool {
	return line != "" && !systemdMessage.MatchString(line) && !klogHeader.MatchString(line) && !strings.Contains(line, "level=info")
}
