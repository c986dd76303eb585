package gce

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

var (
	armType    = regexp.MustCompile(`^(t2a|c4a|n4a|a4x)-`)
	customType = regexp.MustCompile(`^(?:\w+-)?custom-(\d{1,4})-(\d{1,8})(?:-ext)?$`)
	sizedType  = regexp.MustCompile(`^(\w+-\w+)-(\d{1,4})$`)
	gpuSuffix  = regexp.MustCompile(`^a\d\w?-\w+-(\d+)g\b`)

	// severalGPUs has the types whose name does not say how many GPUs they have, if that is not one.
	severalGPUs = map[string]int64{
		"g2-standard-24": 2, "g2-standard-48": 4, "g2-standard-96": 8,
		"g4-standard-96": 2, "g4-standard-192": 4, "g4-standard-384": 8,
	}

	// mibPerCPU has the families whose memory is in proportion at every size.
	mibPerCPU = map[string]int{
		"e2-standard": 4096, "e2-highmem": 8192, "e2-highcpu": 1024,
		"n1-standard": 3840, "n1-highmem": 6656,
		"n2-standard": 4096, "n2-highcpu": 1024,
		"n2d-standard": 4096, "n2d-highmem": 8192, "n2d-highcpu": 1024,
		"n4-standard": 4096, "n4-highmem": 8192, "n4-highcpu": 2048,
		"c2-standard": 4096, "c2d-standard": 4096, "c3-standard": 4096, "c3d-standard": 4096, "c4a-standard": 4096,
		"t2a-standard": 4096, "t2d-standard": 4096,
	}
	sharedCoreMiB = map[string]int{"e2-micro": 1024, "e2-small": 2048, "e2-medium": 4096}
)

// shape reads a machine type's size from its name. It returns zeros if the name does not tell.
func shape(machineType string) (cpus, memoryMiB int) {
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits)
		return n
	}
	if memory, found := sharedCoreMiB[machineType]; found {
		return 2, memory
	}
	if match := customType.FindStringSubmatch(machineType); match != nil {
		return number(match[1]), number(match[2])
	}
	if match := sizedType.FindStringSubmatch(strings.TrimSuffix(machineType, "-lssd")); match != nil && mibPerCPU[match[1]] > 0 {
		return number(match[2]), number(match[2]) * mibPerCPU[match[1]]
	}
	return 0, 0
}

// gpusOf counts the GPUs that are built into a machine type.
func gpusOf(machineType string) int64 {
	if match := gpuSuffix.FindStringSubmatch(machineType); match != nil {
		count, _ := strconv.ParseInt(match[1], 10, 64)
		return count
	}
	if builtInGPUs.MatchString(machineType) {
		return cmp.Or(severalGPUs[machineType], 1)
	}
	return 0
}
