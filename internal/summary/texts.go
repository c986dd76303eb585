package summary

import (
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// textPrefix and a file's fingerprint make the key that holds its text.
	textPrefix = "inline-file-"
	// MaxTextBytes is the size of the largest file whose text is kept, and MaxAllTextsBytes that of all of them.
	MaxTextBytes     = 64 << 10
	MaxAllTextsBytes = 256 << 10
)

func textKey(fingerprint string) string {
	return textPrefix + strings.TrimSuffix(strings.TrimPrefix(fingerprint, "<hidden:"), ">")
}

// texts returns the keys for the files that are inline in the KopsConfig, as far as they fit beside the Sections.
// No comparison needs them: they are for people.
func (in Input) texts(beside Summary) map[string][]byte {
	room := corev1.MaxSecretSize
	for _, section := range Sections {
		room -= len(beside[section])
	}
	room = min(room, MaxAllTextsBytes)
	inline := map[string]bool{}
	for _, file := range in.Spec.Files {
		inline[path.Clean(file.Path)] = file.ContentFrom == nil
	}
	texts := map[string][]byte{}
	for _, file := range in.Configuration.Files {
		// Every file takes room, since another KopsConfig may have it inline and give the same digest.
		if isInline, listed := inline[file.Path]; listed && len(file.Content) <= min(room, MaxTextBytes) {
			if room -= len(file.Content); isInline {
				texts[textKey(hide(string(file.Content)))] = append([]byte{}, file.Content...)
			}
		}
	}
	return texts
}

// Text returns the content of a file, if it was inline in a KopsConfig and is kept. The first release kept none.
func (s Summary) Text(file string) (text []byte, kept bool) {
	text, kept = s[textKey(s.Files()[file])]
	return text, kept
}

func hasTexts(secret *corev1.Secret) bool {
	for key := range secret.Data {
		if strings.HasPrefix(key, textPrefix) {
			return true
		}
	}
	return false
}

// DropTexts empties the files' texts in a summary's Secret, for a cache. Their keys stay.
func DropTexts(secret *corev1.Secret) {
	if secret.Annotations[Annotation] == "" {
		return
	}
	for key := range secret.Data {
		if strings.HasPrefix(key, textPrefix) {
			secret.Data[key] = nil
		}
	}
}
