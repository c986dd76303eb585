package main

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestASmallHeapGetsMoreRoom(t *testing.T) {
	for liveMiB, percent := range map[uint64]int{0: 150, 12: 150, 24: 100, 40: 60, 400: 60} {
		NewWithT(t).Expect(gcPercent(liveMiB<<20)).To(Equal(percent), "with %d MiB", liveMiB)
	}
}
