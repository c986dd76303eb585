package record

import (
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/protocol"
)

// Copy is a node's record as its Node keeps it, where it outlasts the management cluster. Many may patch a
// Node, so a Copy is signed, names its Node, and counts only if it is later than the record itself.
type Copy struct {
	// Holder is the key of the Machine or the KopsNode.
	Holder  string    `json:"holder"`
	NodeUID types.UID `json:"nodeUID"`
	// Configuration is the digest that the latest upgrade installed.
	Configuration string `json:"configuration,omitempty"`
	Record        Record `json:"record"`
}

// CopyHeader is what a Node says of its Copy in the clear, so that a Copy is seldom opened. Anyone may have written it.
type CopyHeader struct {
	Number uint64
	Holder string
}

// CopyHeaderOf is zero for a Node that has no Copy.
func CopyHeaderOf(n *corev1.Node) CopyHeader {
	header, _ := splitCopy(n)
	return header
}

func splitCopy(n *corev1.Node) (header CopyHeader, sealed string) {
	number, rest, _ := strings.Cut(n.Annotations[bootstrapv1.MaintenanceCopyAnnotation], " ")
	if header.Holder, sealed, _ = strings.Cut(rest, " "); sealed != "" {
		header.Number, _ = strconv.ParseUint(number, 10, 64) // OpenCopy refuses one that is wrong.
	}
	return header, sealed
}

// Seal returns the value of the annotation. It is compressed, since every watcher of Nodes gets it.
func (c Copy) Seal(key ed25519.PrivateKey) (string, error) {
	c.Record.Format, c.Record.Waiting = Format, nil
	var payload bytes.Buffer
	compressor := gzip.NewWriter(&payload)
	if err := errors.Join(json.NewEncoder(compressor).Encode(c), compressor.Close()); err != nil {
		return "", fmt.Errorf("encoding the copy of the record: %w", err)
	}
	return fmt.Sprintf("%d %s %s", c.Record.CopyNumber, c.Holder, protocol.SignRecord(payload.Bytes(), key)), nil
}

// OpenCopy returns the Node's Copy, or nil unless one of the keys has signed it for that Node.
func OpenCopy(n *corev1.Node, trusted []ed25519.PublicKey) (*Copy, error) {
	header, sealed := splitCopy(n)
	payload, signed := protocol.VerifyRecord(sealed, trusted)
	if !signed {
		return nil, nil
	}
	c := &Copy{}
	text, err := gzip.NewReader(bytes.NewReader(payload))
	if err == nil {
		err = json.NewDecoder(text).Decode(c)
	}
	if err == nil {
		err = errors.Join(CheckFormat(c.Record.Format), validate(&c.Record))
	}
	if c.NodeUID != n.UID || header != (CopyHeader{Number: c.Record.CopyNumber, Holder: c.Holder}) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("annotation %s of Node %s: %w", bootstrapv1.MaintenanceCopyAnnotation, n.Name, err)
	}
	c.Record.Format = 0
	return c, nil
}

// Supersedes reports whether the Copy is later than a record. A release that keeps no copies drops the record's number, and goes on numbering its plans.
func (c *Copy) Supersedes(r *Record) bool {
	return c.Record.CopyNumber > r.CopyNumber && (r.CopyNumber != 0 || c.Record.Sequence >= r.Sequence)
}

// Renumbered returns the next record with a new CopyNumber, if it differs from the old one by more than
// its waits and what a run works out again. The clock keeps the numbers rising after a restore from backup.
func Renumbered(old *Record, next Record, now time.Time) Record {
	if before, after := essentials(*old), essentials(next); !Equal(&before, &after) {
		next.CopyNumber = max(old.CopyNumber+1, uint64(now.UnixMilli()))
	}
	return next
}

func essentials(r Record) Record {
	if r.Waiting = nil; r.Run != nil {
		r.Owns = bootstrapv1.MaintenanceMarks{}
		r.Run = &Run{ID: r.Run.ID, Phase: r.Run.Phase, Outcome: r.Run.Outcome, Checks: r.Run.Checks, Workloads: r.Run.Workloads}
	}
	return r
}
