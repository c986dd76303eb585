package record

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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
	// Signer is the SignerOf the key that signed the Copy.
	Signer string
}

// SignerOf tells one key from the next by the start of its public half.
func SignerOf(key ed25519.PrivateKey) string { return fmt.Sprintf("%.4x", key.Public()) }

// CopyHeaderOf is zero for a Node that has no Copy.
func CopyHeaderOf(n *corev1.Node) CopyHeader {
	header, _ := splitCopy(n)
	return header
}

func splitCopy(n *corev1.Node) (header CopyHeader, sealed string) {
	fields := strings.SplitN(n.Annotations[bootstrapv1.MaintenanceCopyAnnotation], " ", 4)
	if len(fields) < 4 {
		return CopyHeader{}, ""
	}
	number, _ := strconv.ParseUint(fields[0], 10, 64) // OpenCopy refuses one that is wrong.
	return CopyHeader{Number: number, Holder: fields[1], Signer: fields[2]}, fields[3]
}

// Seal returns the value of the annotation. It is compressed, since every watcher of Nodes gets it.
func (c Copy) Seal(key ed25519.PrivateKey) (string, error) {
	c.Record.Format, c.Record.Waiting = Format, nil
	var payload bytes.Buffer
	compressor := gzip.NewWriter(&payload)
	if err := errors.Join(json.NewEncoder(compressor).Encode(c), compressor.Close()); err != nil {
		return "", fmt.Errorf("encoding the copy of the record: %w", err)
	}
	return fmt.Sprintf("%d %s %s %s", c.Record.CopyNumber, c.Holder, SignerOf(key), protocol.SignRecord(payload.Bytes(), key)), nil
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
	if c.NodeUID != n.UID || header.Number != c.Record.CopyNumber || header.Holder != c.Holder {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("annotation %s of Node %s: %w", bootstrapv1.MaintenanceCopyAnnotation, n.Name, err)
	}
	c.Record.Format = 0
	return c, nil
}

// Supersedes reports whether the Copy is later than a record. A release that keeps no copies drops the record's number.
// Its record may be earlier, in a backup, or later, after a rollback, so the one that has come further wins.
func (c *Copy) Supersedes(r *Record) bool {
	if r.CopyNumber != 0 || Equal(r, &Record{}) {
		return c.Record.CopyNumber > r.CopyNumber
	}
	return cmp.Or(
		cmp.Compare(c.Record.Sequence, r.Sequence),
		cmp.Compare(stageOfPlan(&c.Record), stageOfPlan(r)),
		latestResultTime(&c.Record).Compare(latestResultTime(r)),
		cmp.Compare(len(c.Record.Results), len(r.Results)),
	) > 0
}

// stageOfPlan rises as the run of the latest plan goes on, and is highest once that has ended.
func stageOfPlan(r *Record) int {
	if r.Run == nil {
		return len(phases)
	}
	return slices.Index(phases, r.Run.Phase)
}

func latestResultTime(r *Record) time.Time {
	if len(r.Results) == 0 {
		return time.Time{}
	}
	return r.Results[len(r.Results)-1].Time.Time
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
