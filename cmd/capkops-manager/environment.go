package main

import (
	"os"
	"strings"
)

// unsetEmptyVariables is needed because clusterctl leaves an empty variable for each credential that was
// not given. Azure's library, for one, takes an empty AZURE_CLIENT_ID for a user-assigned identity.
func unsetEmptyVariables() {
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); value == "" {
			_ = os.Unsetenv(name) // It cannot fail on Unix.
		}
	}
}
