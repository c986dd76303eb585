package userdata

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"regexp"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/utils/lru"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// secretLimit leaves room for the metadata of a Secret, which may take 1 MiB.
const secretLimit = 1_000_000

var cloudLimits = map[kops.CloudProviderID]int{
	kops.CloudProviderAWS:       16_384,
	kops.CloudProviderLinode:    16_384,
	kops.CloudProviderHetzner:   32_768,
	kops.CloudProviderOpenstack: 49_149, // 65,535 in base64.
	kops.CloudProviderAzure:     65_535,
	kops.CloudProviderDO:        65_536,
	kops.CloudProviderScaleway:  127_998,
	kops.CloudProviderGCE:       262_144,
}

// comment matches a line of comment in kOps's script. The boot configuration in it has no such line.
var comment = regexp.MustCompile(`(?m)^ *#[ #].*\n`)

// packedScripts spares the Machines of one template from compressing the same script again.
var packedScripts = lru.New(256)

// UserData returns the whole user data. It is compressed only if it must be, to stay readable.
// A limit of 0 means the cloud's.
func (k *Kops) UserData(boot Boot, limit int) ([]byte, error) {
	whose := "spec.maxUserDataBytes allows"
	if limit == 0 {
		if limit, whose = cloudLimits[kops.CloudProviderID(k.script.CloudProvider)], k.script.CloudProvider+" allows"; limit == 0 {
			limit, whose = secretLimit, "a Secret can hold"
		}
	}
	data, err := k.wrap(boot.script())
	if err != nil || len(data) <= limit {
		return data, err
	}
	boot.KopsScript = comment.ReplaceAllString(boot.KopsScript, "")
	if data, err = k.wrap(pack(boot.script())); err != nil || len(data) <= limit {
		return data, err
	}
	return nil, problem.New(bootstrapv1.UserDataTooLargeReason,
		"the user data takes %d bytes even compressed, and %s %d: shorten the files and commands, use configSource Served if the group's file assets or hooks are large, or raise spec.maxUserDataBytes if the infrastructure provider can carry more",
		len(data), whose, limit)
}

func pack(script string) string {
	key := sha256.Sum256([]byte(script))
	if packed, found := packedScripts.Get(key); found {
		return packed.(string)
	}
	var compressed bytes.Buffer
	// None of these can fail: the level is valid, and a buffer takes every write.
	writer, _ := gzip.NewWriterLevel(&compressed, gzip.BestCompression)
	_, _ = writer.Write([]byte(script))
	_ = writer.Close()
	packed := header + fmt.Sprintf("set -o errexit -o pipefail\nscript=$(\n  base64 -d <<'END.' | gzip -d\n%sEND.\n)\neval \"$script\"\n", base64Lines(compressed.Bytes()))
	if len(packed) <= 64<<10 {
		packedScripts.Add(key, packed)
	}
	return packed
}
