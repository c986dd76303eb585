package upgrade

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

var plainValue = regexp.MustCompile(`^[-\w./:+=,@]*$`)

func isProxy(v node.Variable) bool {
	return slices.Contains([]string{"http_proxy", "https_proxy", "no_proxy"}, strings.ToLower(v.Name))
}

func proxyVariables(variables []node.Variable) []node.Variable {
	return slices.DeleteFunc(slices.Clone(variables), func(v node.Variable) bool { return !isProxy(v) })
}

// environmentFile returns the variables as nodeup writes them on a new node, but for quotes where
// systemd needs them. The proxy's are in /etc/environment.
func environmentFile(variables []node.Variable) []byte {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
	var content []byte
	for _, v := range slices.DeleteFunc(slices.Clone(variables), isProxy) {
		if !plainValue.MatchString(v.Value) {
			v.Value = `"` + escape.Replace(v.Value) + `"`
		}
		content = fmt.Appendf(content, "%s=%s\n", v.Name, v.Value)
	}
	return content
}

// replaceVariables drops the lines that set the old variables and adds the new, as kOps's script writes them.
func replaceVariables(content string, from, to []node.Variable) string {
	stale, wanted := assignments(from), assignments(to)
	var result strings.Builder
	var present []string
	for line := range strings.Lines(content) {
		if setting := strings.TrimSpace(line); !slices.Contains(stale, setting) || slices.Contains(wanted, setting) {
			present = append(present, setting)
			result.WriteString(line)
		}
	}
	for _, setting := range wanted {
		if !slices.Contains(present, setting) {
			if result.Len() > 0 && !strings.HasSuffix(result.String(), "\n") {
				result.WriteString("\n")
			}
			result.WriteString(setting + "\n")
		}
	}
	return result.String()
}

func assignments(variables []node.Variable) []string {
	var list []string
	for _, v := range variables {
		list = append(list, v.Name+"="+v.Value)
	}
	return list
}

// nodeupEnvironment is what nodeup's unit would give it.
func (u *upgrade) nodeupEnvironment() []string {
	var environment []string
	for _, v := range u.from.Proxy {
		environment = append(environment, v.Name+"=") // The agent inherited the old proxy from systemd.
	}
	system, _ := u.Host.Read(host.SystemEnvironment) // It need not exist.
	for line := range strings.Lines(string(system)) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && variableName.MatchString(name) {
			environment = append(environment, name+"="+strings.Trim(value, `"'`))
		}
	}
	return append(environment, assignments(u.to.Environment)...)
}
