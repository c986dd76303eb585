package teststore

import "strings"

// ManyAliases returns 83 KB of YAML that decodes to 64 MB. Its one field, padding, can be added to any object.
func ManyAliases() string {
	return "padding: [&a " + strings.Repeat("x", 80_000) + strings.Repeat(", *a", 800) + "]\n"
}

// DeepLists returns such a field with lists that are nested 4,000 deep.
func DeepLists() string {
	return "padding: " + strings.Repeat("[", 4000) + strings.Repeat("]", 4000) + "\n"
}
